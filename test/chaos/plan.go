package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// kind is one way to break things.
type kind struct {
	name  string
	cards int // in the default deck
	// inject is given the relay that has just been seen delivering.
	inject func(r *round, ctx context.Context, leader *instance, f fault) error
}

// The kinds that stop all events for seconds are rare, or they would be the whole run.
func kinds() []kind {
	return []kind{
		{"kill", 28, (*round).kill},
		{"kill-both", 6, (*round).killBoth},
		{"stop", 4, (*round).stop},
		{"freeze", 8, (*round).freeze},
		{"freeze-evict", 8, (*round).freezeEvict},
		{"freeze-long", 1, (*round).freezeLong},
		{"lose-lock", 5, (*round).loseLock},
		{"postgres-restart", 2, (*round).restartPostgres},
		{"postgres-crash", 2, (*round).crashPostgres},
		{"postgres-failover", 2, (*round).failover},
		{"postgres-cut", 5, (*round).cutPostgres},
		{"postgres-stall", 5, (*round).stallPostgres},
		{"broker-kill", 1, (*round).killBroker},
		{"broker-cut", 7, (*round).cutBroker},
		{"broker-stall", 7, (*round).stallBroker},
		{"too-large", 5, (*round).lowerLimit},
		{"missing-topic", 3, (*round).missTopic},
		{"backlog", 1, (*round).backlog},
		{"dlq-retry", 3, (*round).retryLetters},
	}
}

func defaultDeck() string {
	var cards []string
	for _, k := range kinds() {
		cards = append(cards, fmt.Sprintf("%s=%d", k.name, k.cards))
	}
	return strings.Join(cards, ", ")
}

// fault is one step of the schedule, with every choice made.
type fault struct {
	kind
	delay  time.Duration // once a relay is seen delivering
	length time.Duration // of a freeze or a stall
	node   int
	cut    bool // whether a stall ends by losing what it held, and whether a failover also kills the leader
}

// plan deals n faults from a deck that is shuffled whenever it runs out, so that
// every kind has its share whatever the seed.
func plan(seed uint64, n int, cards map[string]int) ([]fault, error) {
	unknown := maps.Clone(cards)
	var deck []kind
	for _, k := range kinds() {
		if len(cards) > 0 {
			k.cards = max(cards[k.name], 0)
		}
		delete(unknown, k.name)
		deck = append(deck, slices.Repeat([]kind{k}, k.cards)...)
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("--kinds: no such kind as %s: --help lists them", slices.Sorted(maps.Keys(unknown)))
	}
	if len(deck) == 0 || n < 0 {
		return nil, errors.New("--kinds needs at least one fault, and --faults cannot be negative")
	}
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	schedule := make([]fault, n)
	for i := range schedule {
		if i%len(deck) == 0 {
			random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		// The delay spans the time between two checkpoints.
		schedule[i] = fault{deck[i%len(deck)], upTo(300 * time.Millisecond), upTo(600 * time.Millisecond), random.IntN(3), random.IntN(2) == 0}
	}
	return schedule, nil
}
