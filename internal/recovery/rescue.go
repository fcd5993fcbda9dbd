package recovery

import (
	"context"
	"slices"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// Rescued is what the old slot holds.
type Rescued struct {
	Events int64 // that the sources will not send
	Cut    error // why it could not be read to its end; nil if it could
	// Reached is how far it was read.
	Reached event.LSN
}

// rescue reads a sound slot for events that the sources will not send, such as rows
// that the application has deleted, and has merger park them. With a nil merger it
// only counts them.
func (r Recovery) rescue(ctx context.Context, c wal.Coverage, tables *outbox.Set, sources []table.Source, merger *merger) (Rescued, error) {
	found := Rescued{Reached: r.Row.Position.End}
	covered, err := r.oldAndNew(ctx, c)
	if err != nil {
		return found, err
	}
	carrying := *tables
	carrying.Mappings = nil
	for _, m := range tables.Mappings {
		carrying.Mappings = append(carrying.Mappings, m.Carrying(table.PlaceColumns(m)))
	}
	resolver := carrying.Resolver(r.Conn, covered)
	resolver.Doubtful = map[uint32]string{}
	// The resolver runs beside the batches, so its map is read only after the scan.
	leftOut, outboxes := map[uint32]int64{}, covered.OIDs()
	err = r.scan(ctx, resolver, true, func(batch *event.Batch) error {
		found.Reached = batch.Position.End
		events := slices.DeleteFunc(readEvents(batch, tables.Mappings), func(e *slotEvent) bool {
			if slices.Contains(outboxes, e.Table) {
				return false
			}
			leftOut[e.Table]++
			return true
		})
		if err := r.findInTables(ctx, events, sources); err != nil {
			return err
		}
		if merger != nil {
			return merger.merge(ctx, events)
		}
		for _, e := range events {
			if !e.inTable {
				found.Events++
			}
		}
		return nil
	})
	for oid, rows := range leftOut {
		r.Log.Warn().Msgf("leaving out %s of %s, which may have been a partition of an outbox: if it was, insert them into the outbox again",
			console.Count(rows, "row"), resolver.Doubtful[oid])
	}
	if exit.Code(err) > exit.Failure { // no second try would get further
		found.Cut, err = err, nil
	}
	return found, err
}

// oldAndNew returns the tables whose events the slot may hold: those of c, and those
// that they replaced. One that is now a partition counts as its parent, which has its rows.
func (r Recovery) oldAndNew(ctx context.Context, c wal.Coverage) (wal.Coverage, error) {
	both := r.Row.Coverage
	both.Tables = slices.Concat(both.Tables, c.Tables)
	for i, old := range r.Row.Coverage.Tables {
		attached, err := r.isPartition(ctx, old.OID, c.Tables[i].OID)
		if err != nil {
			return both, err
		}
		if attached {
			both.Tables[i] = c.Tables[i]
			both.Tables[i].Partitions = slices.Concat(c.Tables[i].Partitions, old.Partitions, []uint32{old.OID})
		}
	}
	return both, nil
}

// slotEvent is an event of the old slot.
type slotEvent struct {
	*event.Event
	place   table.Place // its Key is nil if the event has no order to keep
	inTable bool        // its row is sent from the table, or is not to be sent
}

// readEvents lists the events of a batch, whose mappings carry their places.
func readEvents(batch *event.Batch, mappings []*decode.Mapping) []*slotEvent {
	carried := make(map[uint32]int)
	for _, m := range mappings {
		carried[m.Table.OID] = len(table.PlaceColumns(m))
	}
	events := make([]*slotEvent, len(batch.Events))
	for i := range batch.Events {
		e := &slotEvent{Event: &batch.Events[i]}
		if n := carried[e.Table]; n > 0 {
			values := decode.Unload(e.Event, n)
			e.place = table.Place{Key: values[0], Values: values[1:], Xid: e.Xid}
		}
		events[i] = e
	}
	return events
}

// findInTables sets inTable for the events whose rows a source has now.
func (r Recovery) findInTables(ctx context.Context, events []*slotEvent, sources []table.Source) error {
	for _, source := range sources {
		own, rows := notInTable(events, source.Mapping.Table.OID, rowOf)
		if len(own) == 0 {
			continue
		}
		found, err := table.Selected(ctx, r.Conn, source.Mapping, source.Selection, rows)
		if err != nil {
			return err
		}
		for i, e := range own {
			e.inTable = found[i]
		}
	}
	return nil
}

// notInTable returns one table's events that lack inTable and have a value, and those values.
func notInTable(events []*slotEvent, oid uint32, value func(*slotEvent) []byte) (own []*slotEvent, values [][]byte) {
	for _, e := range events {
		if e.Table == oid && !e.inTable && value(e) != nil {
			own, values = append(own, e), append(values, value(e))
		}
	}
	return own, values
}

func rowOf(e *slotEvent) []byte { return e.Row }
func keyOf(e *slotEvent) []byte { return e.place.Key }
