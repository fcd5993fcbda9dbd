package marks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/table/tabletest"
)

func TestConstraintsThatMarksWouldViolate(t *testing.T) {
	const (
		create = `CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id text, payload text, status text NOT NULL DEFAULT 'pending',
			published_at timestamptz, worker text, tries int NOT NULL DEFAULT 0, weight int NOT NULL)`
		outbox   = create + "; "
		add      = outbox + "ALTER TABLE outbox ADD CONSTRAINT rule "
		byWorker = add + "CHECK (status <> 'published' OR worker IS NOT NULL); "
		statuses = "CREATE TABLE statuses (name text PRIMARY KEY); GRANT SELECT ON statuses TO public; " +
			"INSERT INTO statuses VALUES ('pending'); "
		referring = statuses + add + "FOREIGN KEY (status) REFERENCES statuses; "
		trigger   = `CREATE TRIGGER fill BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION fill()`
		function  = `CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS `
	)
	b := tabletest.New(t, server)
	role := b.Role()
	conn := b.Connect(role)
	for name, c := range map[string]struct {
		sql     string
		refused bool
	}{
		"a column that is never set": {byWorker, true},
		"an equivalence":             {add + "CHECK ((status = 'published') = (worker IS NOT NULL)) NOT VALID", true},
		"a counter":                  {add + "CHECK (published_at IS NULL OR tries > 0)", true},
		"rows of another poller":     {byWorker + "INSERT INTO outbox (status, worker, weight) VALUES ('published', 'old', 1)", true},
		"pending rows that fail":     {add + "CHECK (status = 'pending' OR weight > 1); INSERT INTO outbox (weight) VALUES (1)", true},
		"an unrelated trigger":       {byWorker + function + "'BEGIN NEW.tries = 1; RETURN NEW; END'; " + trigger, true},
		"a partition": {create + ` PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF outbox DEFAULT;
			ALTER TABLE part ADD CONSTRAINT rule CHECK (status <> 'published' OR worker IS NOT NULL)`, true},
		"a domain": {outbox + `CREATE DOMAIN moment AS timestamptz CONSTRAINT rule CHECK (VALUE < '2020-01-01');
			ALTER TABLE outbox ALTER published_at TYPE moment`, true},
		"a foreign key":          {referring, true},
		"a unique index":         {add + "UNIQUE (aggregate_id, status)", true},
		"a partial unique index": {outbox + "CREATE UNIQUE INDEX rule ON outbox (aggregate_id) WHERE published_at IS NOT NULL", true},

		"a timestamp that is set too": {add + "CHECK ((status = 'published') = (published_at IS NOT NULL))", false},
		"another status":              {add + "CHECK (status <> 'failed' OR worker IS NOT NULL)", false},
		"the payload":                 {add + "CHECK (status <> 'published' OR payload IS NOT NULL)", false},
		"a required column":           {add + "CHECK (status = 'pending' OR weight > 1)", false},
		"a column that a CHECK needs": {byWorker + "ALTER TABLE outbox ADD CHECK (worker IS NOT NULL)", false},
		"a default":                   {byWorker + "ALTER TABLE outbox ALTER worker SET DEFAULT 'me'", false},
		"a pending row that passes":   {byWorker + "INSERT INTO outbox (worker, weight) VALUES ('me', 1), (NULL, 1)", false},
		"a trigger that fills":        {byWorker + function + "'BEGIN NEW.worker = 1; RETURN NEW; END'; " + trigger, false},
		"a foreign key that has it":   {referring + "INSERT INTO statuses VALUES ('published')", false},
		"a hidden status table":       {referring + "REVOKE ALL ON statuses FROM public", false},
		"an index of pending rows":    {outbox + "CREATE UNIQUE INDEX rule ON outbox (aggregate_id, status) WHERE status = 'pending'", false},
		"an index with the id":        {add + "UNIQUE (id, status)", false},
	} {
		t.Run(name, func(t *testing.T) {
			b.Do("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO public;" + c.sql)
			b.Do("GRANT SELECT, UPDATE ON outbox TO " + role)
			r := rig{Bed: &tabletest.Bed{Conn: conn}, t: t, m: b.Map("outbox", "published=status,published_at")}
			err := r.check(Mark)
			if !c.refused {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, "rule")
			require.ErrorContains(t, err, "--after-publish keep")
			require.Equal(t, exit.BadConfig, exit.Code(err))
		})
	}
}
