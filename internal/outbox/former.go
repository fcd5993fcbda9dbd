package outbox

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// evidence is how well a relation that has an outbox's columns is shown to have been its
// partition. Postgres keeps no record of that, and the stream does not say.
type evidence int

const (
	noEvidence evidence = iota
	// onlyCandidate means that the outbox had no other partition, or that the publication lists no other parent.
	onlyCandidate
	namedAfterOutbox
	namedLikeSibling
)

var (
	digits = regexp.MustCompile(`[0-9]+`)
	// copyWord marks the name of a table that holds copies of an outbox's rows.
	copyWord = regexp.MustCompile(`(?i)archiv|audit|backup|bak|copy|dead|dlq|failed|hist|private|staging|te?mp`)
)

// parentOf returns the outbox of which rel was a partition when xid wrote to it, or nil if
// there is none. No look at the catalog has seen rel as a partition. If it is not sure, the
// outbox is only one that has rel's columns.
func (r *Resolver) parentOf(ctx context.Context, q pg.Querier, rel decode.Relation, xid uint32) (_ *wal.Covered, sure bool, _ error) {
	visible, err := marks.Visible(ctx, q, xid) // first, so that the catalog is at least as new
	if err != nil {
		return nil, false, err
	}
	now, err := r.coverage.Membership(ctx, q, rel.OID, xid)
	if err != nil {
		return nil, false, err
	}
	if i := slices.Index(r.coverage.OIDs(), now.Root); i >= 0 {
		return &r.coverage.Tables[i], true, nil
	}
	alike := slices.DeleteFunc(slices.Clone(r.coverage.Tables), func(t wal.Covered) bool {
		m := r.mappings[t.OID]
		return m == nil || !m.Table.Partitioned || !hasColumns(m.Table, rel.Columns)
	})
	switch {
	case len(alike) == 0:
		return nil, true, nil
	case !visible:
		return nil, false, errEarly
	case slices.Contains(r.coverage.Others, rel.OID), !now.Detached && (now.Root != 0 || now.InOwnRight):
		return nil, true, nil
	}
	// Of outbox and outbox_eu, the longer name has the better claim to outbox_eu_1.
	slices.SortStableFunc(alike, func(a, b wal.Covered) int { return len(b.Name) - len(a.Name) })
	best, strongest := &alike[0], noEvidence
	for i, t := range alike {
		siblings, err := r.siblings(ctx, q, t)
		if err != nil {
			return nil, false, err
		}
		if found := weigh(rel, now, t, siblings, r.coverage); found > strongest {
			best, strongest = &alike[i], found
		}
	}
	// A table that was filled and then attached is named after the parent that it was made for.
	if strongest < namedAfterOutbox && now.Root != 0 && strings.HasPrefix(rel.Name, now.RootName) {
		return nil, true, nil
	}
	return best, strongest > onlyCandidate || strongest == onlyCandidate && len(alike) == 1, nil
}

// siblings returns the outbox's partitions: those in the catalog, and those that the stream has described.
func (r *Resolver) siblings(ctx context.Context, q pg.Querier, outbox wal.Covered) ([]wal.Partition, error) {
	siblings, err := outbox.ReadPartitions(ctx, q)
	if err != nil {
		return nil, err
	}
	for oid, s := range r.seen {
		if s.mapping != nil && s.mapping.Table.OID == outbox.OID && oid != outbox.OID {
			siblings = append(siblings, wal.Partition{OID: oid, Schema: s.relation.Schema, Name: s.relation.Name})
		}
	}
	return siblings, nil
}

// weigh returns the strongest evidence that rel was a partition of the outbox.
func weigh(rel decode.Relation, now wal.Membership, outbox wal.Covered, siblings []wal.Partition, c wal.Coverage) evidence {
	pattern := digits.ReplaceAllString(rel.Name, "0")
	nearby := rel.Schema == outbox.Schema
	// OIDs are given out in order, and Home is as old as walpost's setup.
	first := rel.OID > c.Home && !slices.ContainsFunc(outbox.Partitions, func(oid uint32) bool { return oid < rel.OID })
	for _, s := range siblings {
		if s.Schema == rel.Schema && digits.ReplaceAllString(s.Name, "0") == pattern {
			return namedLikeSibling
		}
		nearby = nearby || s.Schema == rel.Schema
		first = first && s.OID > rel.OID
	}
	suffix, prefixed := strings.CutPrefix(rel.Name, outbox.Name)
	plausible := nearby && !copyWord.MatchString(suffix)
	switch {
	case plausible && prefixed:
		return namedAfterOutbox
	case plausible && first, now.Detached && !now.Unlisted && len(c.Others) == 0:
		return onlyCandidate
	}
	return noEvidence
}

// doubt handles a relation that may or may not have been a partition of the outbox.
func (r *Resolver) doubt(rel decode.Relation, outbox wal.Covered) (*decode.Mapping, error) {
	name := pgx.Identifier{rel.Schema, rel.Name}.Sanitize()
	if r.Doubtful == nil {
		return nil, exit.Gap("the slot holds rows of %s, which may have been a partition of %s, or only a table "+
			"with the same columns (publish_via_partition_root would tell the two apart)", name, outbox.SQL())
	}
	r.Doubtful[rel.OID] = name
	m := r.mappings[outbox.OID]
	own := m.Table
	own.OID = rel.OID
	return m.Remap(own), nil
}
