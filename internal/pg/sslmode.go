package pg

import (
	"fmt"
	"slices"
)

// sslModes are libpq's, weakest first.
var sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// sslModeSpellings maps what frameworks write for sslmode or ssl, once folded, to one of sslModes.
var sslModeSpellings = map[string]string{
	"disable": "disable", "disabled": "disable",
	"allow":  "allow",
	"prefer": "prefer", "preferred": "prefer", "": "prefer",
	"require": "require", "required": "require", "noverify": "require",
	"verifyca":   "verify-ca",
	"verifyfull": "verify-full",
}

// sslMode returns the one sslmode that meets all that c says about TLS, or nothing if it says nothing.
// As in libpq, an sslmode replaces whatever came before it. The other spellings can only make the mode stricter.
func (c connString) sslMode() ([]setting, error) {
	var mode string
	for _, s := range c.settings {
		var asked string
		switch s.libpqName() {
		case "sslmode":
			mode, asked = "", sslModeSpellings[fold(s.value)]
		case "ssl":
			asked = c.modeOfSSL(s)
		default:
			continue
		}
		if asked == "" {
			return nil, wrongSetting(fmt.Sprintf("%s is invalid", s.libpqName()))
		}
		if slices.Index(sslModes, asked) > slices.Index(sslModes, mode) {
			mode = asked
		}
	}
	if mode != "disable" && mode != "verify-ca" && slices.ContainsFunc(c.settings, setting.verifiesServer) {
		mode = "verify-full"
	}
	if mode == "" {
		return nil, nil
	}
	return []setting{{"sslmode", mode}}, nil
}

// modeOfSSL reads ssl=, which is a switch or, for asyncpg, a mode. It returns "" for any other value.
func (c connString) modeOfSSL(s setting) string {
	switch fold(s.value) {
	case "false", "0", "off", "no":
		return "disable"
	case "true", "1", "on", "yes", "":
		// To libpq it means require. JDBC and the others also check the certificate, unless another setting says how.
		saysHow := func(s setting) bool {
			return s.libpqName() == "sslmode" || s.key() == "trustservercertificate" || fold(s.value) == nonValidatingFactory
		}
		if c.libpq || slices.ContainsFunc(c.settings, saysHow) {
			return "require"
		}
		return "verify-full"
	}
	return sslModeSpellings[fold(s.value)]
}

// verifiesServer reports whether s is Prisma's or Npgsql's way to insist on a valid certificate.
func (s setting) verifiesServer() bool {
	pair := s.key() + "=" + fold(s.value)
	return pair == "sslaccept=strict" || pair == "trustservercertificate=false"
}
