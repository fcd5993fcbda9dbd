// Package marks records in the outbox table that rows were delivered, by marking
// or deleting them, without ever waiting for the application.
package marks

import (
	"context"
	"fmt"
	"slices"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// Mode is what happens to a row once the broker has it.
type Mode string

// The modes, as --after-publish spells them.
const (
	Keep   Mode = "keep"
	Mark   Mode = "mark"
	Delete Mode = "delete"
)

// Check returns a configuration error if rows of m's table cannot safely be
// treated as mode says. It changes nothing. A locked table gives another error.
func Check(ctx context.Context, q pg.Querier, m *decode.Mapping, mode Mode) error {
	if err := CheckShape(m, mode); err != nil || mode == Keep {
		return err
	}
	tg := target{Mapping: m, mode: mode}
	err := table.Rehearse(ctx, q, m.Table, func(role string) []string { return Grants(m, mode, role) }, func(where string) []string {
		lock := fmt.Sprintf("SELECT %s FROM %s t WHERE %s FOR UPDATE", table.QuoteAll(m.Table.Key), m.Table.SQL(), where)
		return []string{tg.change(&table.Zone{}, "", where), lock}
	})
	if err != nil {
		return err
	}
	if err := table.CheckFindable(ctx, q, m.Table); err != nil || mode == Delete {
		return err
	}
	return checkConstraints(ctx, q, m)
}

// CheckShape is the part of Check that depends on the table and not on the role.
func CheckShape(m *decode.Mapping, mode Mode) error {
	if mode == Keep {
		return nil
	}
	name := m.Table.SQL()
	if mode == Mark && len(m.Markers) == 0 && !m.MarkersUnsettled {
		return exit.Config("%s has no column that marks a row as published: name one with --column published=NAME, "+
			"or choose --after-publish keep or delete", name)
	}
	if len(m.Table.Key) == 0 {
		return exit.Config("--after-publish %s must find rows of %s through an index: add a primary key, or choose --after-publish keep", mode, name)
	}
	for _, k := range m.Markers {
		if mode == Mark && slices.Contains(m.Table.PartitionKey, k.Column.Name) {
			return exit.Config("%s is partitioned by its marker %s, so marking a row would insert it again and send it twice: "+
				"choose --after-publish delete or keep", name, pg.Quote(k.Column.Name))
		}
	}
	return nil
}

// Grants returns the statements that give role what mode and a backfill need.
func Grants(m *decode.Mapping, mode Mode, role string) []string {
	grants := table.ReadGrants(m.Table, role)
	grant := func(what string) {
		grants = append(grants, fmt.Sprintf("GRANT %s ON %s TO %s;", what, m.Table.SQL(), pg.Quote(role)))
	}
	if mode == Keep {
		return grants
	}
	var columns []string
	for _, role := range []decode.Role{decode.Attempts, decode.LastError, decode.LastAttemptAt} {
		if col, ok := m.FailureColumn(role); ok {
			columns = append(columns, col.Name)
		}
	}
	if mode == Delete {
		grant("DELETE")
	}
	// Skipping locked rows takes the right to update some column, even to delete them.
	if mode == Mark || len(columns) == 0 {
		for _, k := range m.Markers {
			columns = append(columns, k.Column.Name)
		}
	}
	if len(columns) == 0 {
		columns = []string{m.Table.Columns[0].Name}
	}
	grant("UPDATE (" + table.QuoteAll(columns) + ")")
	return grants
}
