// Package testbed starts throwaway servers on loopback: Postgres, a Kafka
// broker (kfake or Apache Kafka), Debezium, and the walpost binary itself.
//
// The Start functions return errors and suit plain programs; the caller closes
// what they return. The New functions take a testing.TB, fail the test on an
// error, and clean up after it.
//
// It reads these variables:
//
//	WALPOST_TEST_PG_BIN  the folder of initdb and postgres
//	WALPOST_TEST_BROKER  "kafka" for Apache Kafka (needs Java 25 and Maven 3.10); else kfake
//	WALPOST_TEST_BINARY  a walpost binary to use instead of building one
package testbed

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Patience bounds every wait whose context has no deadline of its own.
const Patience = 90 * time.Second

// Until polls done until it reports true or fails. What names the awaited
// thing in the error.
func Until(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Patience)
		defer cancel()
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		ok, err := done(ctx)
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		}
	}
}

// Retry calls try until it succeeds, and on giving up reports its last error.
func Retry(ctx context.Context, what string, try func(context.Context) error) error {
	var last error
	err := Until(ctx, what, func(ctx context.Context) (bool, error) {
		last = try(ctx)
		return last == nil, nil
	})
	return errors.Join(err, last)
}
