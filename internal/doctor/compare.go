package doctor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/table"
	"example.com/walpost/sink/kafka"
)

const compareRows = 50

// compare sets the records of published rows beside those that walpost would make.
func (e *exam) compare(ctx context.Context) {
	var err error
	if e.broker, err = kafka.Inspect(e.sink.Kafka); !e.passed("connection", err) {
		return
	}
	defer e.broker.Close()
	connection, reached := e.broker.Reach(ctx)
	if e.addAll(connection); !reached {
		return
	}
	for _, m := range e.tables.Mappings {
		rows, err := table.Sample(ctx, e.conn, m, cmp.Or(e.Sample, compareRows), len(m.Markers) > 0)
		if !e.passed("reading", err) {
			continue
		}
		if len(rows) == 0 {
			e.add(Fault, "records", fmt.Sprintf("%s has no recently published rows to compare", m.Table), "have the present relay publish some, and keep them in the table")
			continue
		}
		pairs, err := e.match(ctx, m, rows)
		found := fmt.Sprintf("found %d of %s of %s", len(pairs), console.Count(len(rows), "recent row"), m.Table)
		switch {
		case !e.passed("records", err):
			continue
		case len(pairs) == 0:
			e.add(Fault, "records", found+" among the newest records of "+m.TopicRule+" and of the likeliest other topics", "name the topic with --topic, or the id with --column id=NAME")
			continue
		case slices.ContainsFunc(pairs, func(p pair) bool { return p.by != byID }):
			found += ", by their content where no header has their id"
		}
		if len(pairs) < len(rows) {
			e.add(Warning, "records", found+"; the others are unsent, too old or not to be told apart, and were not compared", "")
		} else {
			e.ok("records", "%s", found)
		}
		c := comparison{exam: e, m: m, pairs: pairs}
		c.part("topic", func(e *event.Event) []byte { return []byte(e.Topic) }, c.topicRules())
		c.part("key", func(e *event.Event) []byte { return e.Key }, c.encodings(decode.Key))
		c.partition()
		c.part("value", func(e *event.Event) []byte { return e.Value }, c.encodings(decode.Payload))
	}
}

type comparison struct {
	*exam
	m     *decode.Mapping
	pairs []pair
}

// part compares one part of the records, and looks for the flags that make it the same.
func (c comparison) part(name string, of func(*event.Event) []byte, alternatives []alternative) {
	exact := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	differing := func(s checkpoint.Settings, same func(a, b []byte) bool) []pair {
		return c.differing(s, func(ours, theirs *event.Event) bool { return same(of(ours), of(theirs)) })
	}
	differ := differing(c.Settings, exact)
	if len(differ) == 0 {
		c.ok(name, "the same")
		return
	}
	p := differ[0]
	theirs, ours := excerpts(of(&p.theirs.Event), of(&p.ours))
	message := fmt.Sprintf("differs in %d of %d, such as id %s:\nnow      %s\nwalpost  %s",
		len(differ), len(c.pairs), decode.Printable(string(p.ours.ID)), theirs, ours)
	tests := []func(a, b []byte) bool{exact}
	if name == "value" { // a poller that parses the payload writes it with other spacing
		tests = append(tests, func(a, b []byte) bool { return canonical(a) == canonical(b) })
		if len(differing(c.Settings, tests[1])) == 0 {
			c.add(Warning, name, message+"\nIt is the same JSON, with other spacing or order of members.", "")
			return
		}
	}
	for _, same := range tests {
		for _, a := range alternatives {
			if len(differing(a.settings, same)) == 0 {
				c.add(Fault, name, message, a.flags)
				return
			}
		}
	}
	c.add(Fault, name, message, "no flag gives that "+name+": have the application write it to a column")
}

// differing returns the pairs that are not the same under s. Settings that the
// table cannot take leave them all.
func (c comparison) differing(s checkpoint.Settings, same func(ours, theirs *event.Event) bool) (differ []pair) {
	var tables []decode.Table
	for _, m := range c.tables.Mappings {
		tables = append(tables, m.Table)
	}
	mappings, err := decode.Map(tables, outbox.Options(s, c.database()))
	if err != nil {
		return c.pairs
	}
	rows := make([][][]byte, len(c.pairs))
	for i, p := range c.pairs {
		rows[i] = p.row
	}
	events, err := outbox.EventsOf(mappings[slices.Index(c.tables.Mappings, c.m)], rows)
	for i, p := range c.pairs {
		if err != nil || !same(&events[i], &p.theirs.Event) {
			differ = append(differ, p)
		}
	}
	return differ
}

// partition judges the hash by the keys that the records have, so that a difference
// in the key is not reported twice.
func (c comparison) partition() {
	keyed := slices.DeleteFunc(slices.Clone(c.pairs), func(p pair) bool { return p.theirs.Key == nil })
	differing := func(partitioner string) []pair {
		return slices.DeleteFunc(slices.Clone(keyed), func(p pair) bool {
			return kafka.PartitionOf(partitioner, p.theirs.Key, p.theirs.Partitions) == p.theirs.Partition
		})
	}
	differ := differing(c.Settings.Partitioner)
	if len(differ) == 0 {
		c.ok("partition", "the same for the same key")
		return
	}
	fix := "no --partitioner gives these; was the topic grown since? If not, let consumers catch up before the cut-over"
	for _, partitioner := range []string{"sarama", "librdkafka", "java"} {
		if len(differing(partitioner)) == 0 {
			fix = "--partitioner " + partitioner
		}
	}
	r := differ[0].theirs
	key, _ := excerpts(r.Key, r.Key)
	c.add(Fault, "partition", fmt.Sprintf("differs in %d of %d, such as key %s: now %d, walpost %d", len(differ), len(keyed),
		key, r.Partition, kafka.PartitionOf(c.Settings.Partitioner, r.Key, r.Partitions)), fix)
}

// excerpts shows two values from a little before where they part.
func excerpts(a, b []byte) (string, string) {
	const width = 44
	x, y := []rune(console.Exact(a).String()), []rune(console.Exact(b).String())
	same := 0
	for same < min(len(x), len(y)) && x[same] == y[same] {
		same++
	}
	cut := func(text []rune) string {
		if same > width-10 && max(len(x), len(y)) > width {
			text = append([]rune("..."), text[same-10:]...)
		}
		if len(text) > width {
			text = append(text[:width], []rune("...")...)
		}
		return decode.Printable(string(text))
	}
	return cut(x), cut(y)
}
