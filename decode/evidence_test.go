package decode

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const ordersOwn = "status:check=pending,completed,cancelled completed_at:timestamptz"

func TestMarkersNeedEvidence(t *testing.T) {
	// An empty value means that the user is asked.
	for columns, markers := range map[string]string{
		ordersOwn:                            "",
		"status":                             "",
		"state:present=NEW,COMPLETED":        "",
		"status:default='active'":            "",
		"delivered_at:timestamptz":           "",
		"dispatched_at:timestamptz":          "",
		"completed:bool:default=false":       "",
		"is_done:bool":                       "",
		"delivery_status:enum=NEW,DELIVERED": "",
		"status:default='pending':check=pending,paid,shipped,delivered":                                 "",
		"status:default='pending':present=pending,packed,completed":                                     "",
		"status:default='pending':check=pending,sent,paid":                                              "",
		"status:check=draft,sent,overdue":                                                               "",
		"status:default='pending' delivered_at:timestamptz attempts:int4:default=0":                     "",
		"status published_at:timestamptz attempts:int4:default=0":                                       "",
		"processed_at:timestamptz refunded_at:timestamptz":                                              "",
		"status:check=pending,completed,cancelled:indexed":                                              "",
		"status:check=pending,completed,cancelled:predicate=cancelled":                                  "",
		ordersOwn + " attempts:int4 failure_reason":                                                     "",
		"sent_at:timestamptz:predicate is_published:bool":                                               "",
		"published_at:timestamptz:predicate status:default='pending':check=pending,completed,cancelled": "",
		"completed_at:timestamptz failure_reason":                                                       "",

		"published_at:timestamptz":                                   "published_at",
		"processed_at:timestamptz":                                   "processed_at",
		"sent:bool":                                                  "sent",
		"pending:bool:default=true":                                  "pending",
		"outbox_status:enum=STARTED,COMPLETED":                       "outbox_status",
		"status:default='pending'":                                   "status",
		"status:check=PENDING,SENT,FAILED":                           "status",
		ordersOwn + " retry_count:int4":                              "status,completed_at",
		"status:check=pending,completed,cancelled:predicate=pending": "status",
		"status:present=NEW,COMPLETED:indexed":                       "status",
		"status:default='PENDING':check=PENDING,COMPLETED,TIMEOUT locked_until:timestamptz": "status",
		"status:default='pending':predicate=pending published_at:timestamptz":               "status,published_at",
		"status:default='pending':present=sent:predicate=pending processed_at:timestamptz":  "status,processed_at",
		"status:default='pending' sent_at:timestamptz:predicate":                            "status,sent_at",
		"published:bool:predicate published_at:timestamptz":                                 "published,published_at",
		"status:predicate":                                                  "status",
		"delivered_at:timestamptz:predicate":                                "delivered_at",
		"completed:bool:indexed":                                            "completed",
		"completed_at:timestamptz retry_count:int4":                         "completed_at",
		"state locked_until:timestamptz":                                    "state",
		"status:default='pending':present=sent,on_hold sent_at:timestamptz": "status,sent_at",
		"status:default='pending':check=pending,completed,cancelled completed_at:timestamptz": "status,completed_at",
	} {
		t.Run(columns, func(t *testing.T) {
			mappings, err := Map([]Table{table("outbox", debeziums+" "+columns)}, Options{})
			if markers == "" {
				requireConfigError(t, err, "may be the application's own", "--column published=")
				require.Empty(t, mappings[0].Markers)
				return
			}
			require.NoError(t, err)
			require.Equal(t, markers, mappings[0].spell(Published))
		})
	}
}

func TestFlagsAreEvidence(t *testing.T) {
	require.Len(t, mustMap(t, debeziums+" "+ordersOwn, choose("published=status,completed_at")).Markers, 2)
	require.Len(t, mustMap(t, debeziums+" "+ordersOwn, Options{PublishedValue: "completed"}).Markers, 2)
	require.Len(t, mustMap(t, debeziums+" done:bool", Options{MustMark: true}).Markers, 1)
	require.Empty(t, mustMap(t, debeziums+" "+ordersOwn, Options{Unmarked: true, KeepRows: true}).Markers)
	for _, o := range []Options{{MustMark: true}, {Unmarked: true}} {
		_, err := Map([]Table{table("outbox", debeziums+" "+ordersOwn)}, o)
		requireConfigError(t, err, "--column published=status,completed_at", "--column published=none")
	}
}

func TestEvidenceIsWeighedOnce(t *testing.T) {
	o := remembering(t, Options{}, table("outbox", debeziums+" done:bool:predicate"))
	require.Len(t, mustMap(t, debeziums+" done:bool", o).Markers, 1, "the index has been dropped")
}

func TestMarkerOfAnEarlierFormatIsWeighed(t *testing.T) {
	earlier := Memory{Table: outboxOID, Roles: map[Role][]Remembered{Published: {{"status", 6}}}, Status: 6, Done: "published"}
	o := Options{Memories: []Memory{earlier}}
	require.Len(t, mustMap(t, debeziums+" status:default='pending'", o).Markers, 1)

	overwritten := table("outbox", debeziums+" status:present=published")
	_, err := Map([]Table{overwritten}, o)
	requireConfigError(t, err, "--column published=status")

	o.Unmarked = true
	o = remembering(t, o, overwritten)
	o.Unmarked = false
	_, err = Map([]Table{overwritten}, o)
	requireConfigError(t, err, "--column published=status")
}

func TestLoneFailureColumnIsLeftAlone(t *testing.T) {
	for columns, written := range map[string]bool{
		"failure_reason": false, "attempts:int4": false, "error_message": false,
		"last_error": true, "retry_count:int4": true, "attempts:int4:default=0": true, "attempts:int4 error": true,
	} {
		m := mustMap(t, recommended+" "+columns, Options{})
		require.Equal(t, written, slices.ContainsFunc(failureRoles(), func(role Role) bool {
			_, ok := m.FailureColumn(role)
			return ok
		}), columns)
	}
}
