package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The commits that were released, by the format of the state that they store.
const (
	Format3Commit = "aa76a4a"
	Format4Commit = "c0cec8b"
)

// ReleasedBinary returns the path of walpost as it was at a commit, with the libraries that it had then.
// It needs git and the repository's history, so a test that calls it has the build tag "versions".
func ReleasedBinary(commit string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	dir, err := FetchOnce("walpost-"+commit, func(dir string) error {
		archive := filepath.Join(dir, "source.tar")
		if err := Run(exec.Command("git", "-C", root, "archive", "--prefix=source/", "--output", archive, commit)); err != nil {
			return fmt.Errorf("read commit %s (a shallow clone needs `git fetch --unshallow`): %w", commit, err)
		}
		defer os.RemoveAll(archive)
		if err := Run(exec.Command("tar", "-xf", archive, "-C", dir)); err != nil {
			return err
		}
		source := filepath.Join(dir, "source")
		defer os.RemoveAll(source)
		return Run(exec.Command("go", "build", "-C", source, "-buildvcs=false", "-o", filepath.Join(dir, "walpost"), "./cmd/walpost"))
	})
	return filepath.Join(dir, "walpost"), err
}
