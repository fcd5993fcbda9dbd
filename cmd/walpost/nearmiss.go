package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// variableName finds the name in an entry that may have more around it, such as a value after a colon.
	variableName = regexp.MustCompile(`^[\s\x{FEFF}]*(?:export\s+)?([\w.-]+)`)
	// injected matches what Kubernetes and Docker's links set for a service whose name starts with walpost.
	injected = regexp.MustCompile(`^WALPOST_(?:\w+_)?(?:PORT(?:_\w+)?=|SERVICE_HOST=|ENV_|NAME=/)|^WALPOST_TEST_`)
	nameWord = regexp.MustCompile(`[A-Z0-9]+`)
)

// synonyms maps a word that people write to the one in walpost's variables.
var synonyms = map[string]string{
	"DB": "DATABASE", "PG": "DATABASE", "POSTGRES": "DATABASE", "POSTGRESQL": "DATABASE", "URI": "URL", "DSN": "URL",
	"PASS": "PASSWORD", "PASSWD": "PASSWORD", "PWD": "PASSWORD", "USERNAME": "USER", "ADDRESS": "ADDR", "PATH": "FILE",
	"SSL": "TLS", "BOOTSTRAP": "BROKER", "METRICS": "HTTP",
}

// spareWords are those that people add to a name without meaning another setting.
var spareWords = []string{"KAFKA", "OUTBOX", "REPLICATION", "NAME", "MODE", "TYPE", "MECHANISM", "SASL", "SERVERS", "LIST", "FILE", "URL"}

// checkNearMisses returns an error for each entry of environ that was surely meant for a known variable, and is none.
// It never shows a value.
func checkNearMisses(known []variable, environ []string) error {
	var faults []error
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		m := variableName.FindStringSubmatch(name)
		isKnown := slices.ContainsFunc(known, func(v variable) bool { return v.name == name })
		if m == nil || isKnown || value == "" || injected.MatchString(entry) {
			continue
		}
		switch meant := meantVariable(known, m[1]); meant {
		case "":
		case m[1]:
			faults = append(faults, fmt.Errorf("%s has a space or other stray text around its name, and would be ignored: remove that", meant))
		default:
			faults = append(faults, fmt.Errorf("%s is not a variable of walpost's, and would be ignored: use %s, or unset it", m[1], meant))
		}
	}
	return errors.Join(faults...)
}

// meantVariable returns the known variable that name is nearest to, or "" if it is near none.
func meantVariable(known []variable, name string) string {
	words := nameWord.FindAllString(strings.ToUpper(name), -1)
	if len(words) < 2 || editDistance(words[0], "WALPOST") > 1 {
		return ""
	}
	readings := readingsOf(words[1:])
	meant, least := "", 0
	for _, v := range known {
		spelling := strings.ReplaceAll(strings.TrimPrefix(v.name, "WALPOST_"), "_", "")
		for i, reading := range readings {
			edits, near := nearness(reading, spelling)
			cost := edits*len(readings) + i // of two that are as near, the plainer reading wins
			if near && (meant == "" || cost < least) {
				meant, least = v.name, cost
			}
		}
	}
	return meant
}

// readingsOf returns what the words may stand for: themselves, their synonyms, and those with a word less or more.
func readingsOf(given []string) []string {
	words := slices.Clone(given)
	for i, word := range words {
		if usual, ok := synonyms[word]; ok {
			words[i] = usual
		}
	}
	whole := strings.Join(words, "")
	readings := []string{strings.Join(given, ""), whole, whole + "URL", whole + "FILE"}
	for range len(words) - 1 {
		i := slices.IndexFunc(words, func(word string) bool { return slices.Contains(spareWords, word) })
		if i < 0 {
			break
		}
		for j := i; j < len(words); j++ {
			if slices.Contains(spareWords, words[j]) {
				readings = append(readings, strings.Join(slices.Concat(words[:j], words[j+1:]), ""))
			}
		}
		words = slices.Delete(words, i, i+1)
	}
	return readings
}

// nearness allows a longer name more slips. A short one with another first letter is another word, as LINK is to SINK.
func nearness(given, known string) (edits int, near bool) {
	edits = editDistance(given, known)
	switch {
	case len(known) > 8:
		return edits, edits <= 2
	case len(known) > 3:
		return edits, edits <= 1 && (given[0] == known[0] || len(known) > 5)
	}
	return edits, given == known || given == known+"S"
}

// editDistance counts the letters to add, drop, change or swap with the next to make one word the other.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
