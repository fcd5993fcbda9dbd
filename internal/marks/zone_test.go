package marks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/table/tabletest"
)

func TestAConstraintSeesTheLocalTimeThatAMarkWrites(t *testing.T) {
	b := tabletest.New(t, server, `CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id text, payload text,
			created_at timestamp NOT NULL DEFAULT now(), published_at timestamp CHECK (published_at >= created_at))`,
		"BEGIN; SET LOCAL timezone = 'Europe/Berlin'; INSERT INTO outbox DEFAULT VALUES; COMMIT")
	b.Do("ALTER DATABASE " + b.Name + " SET timezone = 'Europe/Berlin'")
	r := rig{Bed: b, t: t, m: b.Map("outbox")}
	require.NoError(t, r.check(Mark))
}
