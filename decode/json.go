package decode

import (
	"bytes"
	"encoding/hex"
	"unicode/utf16"
	"unicode/utf8"
)

const jsonSpace = " \t\r\n"

// nextJSON cuts the next name or value off the inside of a valid object or array.
// On anything else it stays within bounds.
func nextJSON(s []byte) (token, rest []byte) {
	s = bytes.TrimLeft(s, jsonSpace+",:")
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			for i++; i < len(s) && s[i] != '"'; i++ {
				if s[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return s[:i:i], s[i:]
			}
		case ',', ':', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return s[:i:i], s[i:]
			}
		}
	}
	return nil, nil
}

// unquote turns a JSON string into its text, in place. Other values stay as they are.
func unquote(token []byte) []byte {
	if len(token) < 2 || token[0] != '"' {
		return token
	}
	return unescape(token[1 : len(token)-1])
}

// unescape resolves in place the backslash escapes that JSON and Java's
// properties files share.
func unescape(s []byte) []byte {
	first := bytes.IndexByte(s, '\\')
	if first < 0 {
		return s[:len(s):len(s)]
	}
	out := s[:first]
	for s = s[first:]; len(s) > 0; {
		if r, ok := codeUnit(s); ok {
			s = s[6:]
			if low, ok := codeUnit(s); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
				r, s = utf16.DecodeRune(r, low), s[6:]
			}
			out = utf8.AppendRune(out, r)
			continue
		}
		c := s[0]
		if s = s[1:]; c == '\\' && len(s) > 0 {
			c, s = s[0], s[1:]
			if i := bytes.IndexByte([]byte(escapeLetters), c); i >= 0 {
				c = escapedBytes[i]
			}
		}
		out = append(out, c)
	}
	return out[:len(out):len(out)]
}

// The characters that JSON escapes with a letter.
const escapeLetters, escapedBytes = `bfnrt"\`, "\b\f\n\r\t\"\\"

// codeUnit reads a leading \uXXXX.
func codeUnit(s []byte) (rune, bool) {
	var unit [2]byte
	if len(s) < 6 || s[0] != '\\' || s[1] != 'u' {
		return 0, false
	}
	_, err := hex.Decode(unit[:], s[2:6])
	return rune(unit[0])<<8 | rune(unit[1]), err == nil
}
