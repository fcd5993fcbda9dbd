package secret

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadLeavesOutOnlyWhatAnEditorAdds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	const utf16 = " \x00p\x00\xE4\x00 \x00s\x00s\x00 \x00\r\x00\n\x00"
	for _, saved := range []string{" pä ss ", " pä ss \n", " pä ss \n  \n", "\uFEFF pä ss \r\n\r\n", "\xFF\xFE" + utf16} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		text, err := Read("--flag", path)
		require.NoError(t, err)
		require.Equal(t, " pä ss ", text)
	}
	require.NoError(t, os.WriteFile(path, []byte(utf16), 0o600))
	_, err := Read("--flag", path)
	require.ErrorContains(t, err, "save it as UTF-8")
}
