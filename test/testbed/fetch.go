package testbed

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	embedded "github.com/fergusstrange/embedded-postgres"
)

// downloadedPostgres is the newest version that walpost supports.
const downloadedPostgres embedded.PostgresVersion = "19.0.0"

//go:embed poms
var poms embed.FS

//go:embed poms/parent.xml
var parentPOM []byte

// inCache runs fn on a path in the user's cache folder, while no other process does.
func inCache(name string, fn func(path string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "walpost-testbed", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	return path, fn(path)
}

// FetchOnce returns a cached folder. It appears only when fill has completed it.
func FetchOnce(name string, fill func(dir string) error) (string, error) {
	return inCache(name, func(dir string) error {
		if _, err := os.Stat(dir); err == nil {
			return nil
		}
		fmt.Fprintln(os.Stderr, "testbed: downloading into", dir)
		partial := dir + ".partial"
		if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755)); err != nil {
			return err
		}
		if err := fill(partial); err != nil {
			return err
		}
		return os.Rename(partial, dir)
	})
}

// FetchJars returns a folder whose subfolder lib holds the jars of poms/NAME.xml.
func FetchJars(ctx context.Context, name string, mavenArgs ...string) (string, error) {
	pom, err := poms.ReadFile("poms/" + name + ".xml")
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(slices.Concat(parentPOM, pom), mavenArgs))
	return FetchOnce(fmt.Sprintf("%s-%x", name, sum[:6]), func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, "pom.xml"), pom, 0o644); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "parent.xml"), parentPOM, 0o644); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "mvn", append([]string{
			"--batch-mode", "--quiet", "enforcer:enforce", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib",
		}, mavenArgs...)...)
		cmd.Dir = dir
		if err := Run(cmd); err != nil {
			return fmt.Errorf("fetch the %s jars, which takes Java 25 and Maven 3.10: %w", name, err)
		}
		return nil
	})
}

// installedPostgres returns the folder of a Postgres server's programs, or "".
func installedPostgres(ctx context.Context) string {
	if dir := os.Getenv("WALPOST_TEST_PG_BIN"); dir != "" {
		return dir
	}
	dirs := filepath.SplitList(os.Getenv("PATH"))
	if out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is well formed
	slices.Reverse(debian)
	for _, dir := range append(dirs, debian...) {
		// A folder of links may have the server and not the other programs.
		if server, err := filepath.EvalSymlinks(filepath.Join(dir, "postgres")); err == nil && hasServer(filepath.Dir(server)) {
			return filepath.Dir(server)
		}
	}
	return ""
}

// hasServer tells a server's installation from a client's.
func hasServer(bin string) bool {
	_, initdb := os.Stat(filepath.Join(bin, "initdb"))
	_, postgres := os.Stat(filepath.Join(bin, "postgres"))
	return initdb == nil && postgres == nil
}

// fetchPostgres returns the root of a downloaded Postgres.
func fetchPostgres() (string, error) {
	return FetchOnce("postgres-"+string(downloadedPostgres), func(dir string) error {
		port, err := ReservePort()
		if err != nil {
			return err
		}
		defer port.Release()
		scratch := filepath.Join(dir, "scratch")
		defer os.RemoveAll(scratch)

		// The library downloads only on its way to starting a server, which it
		// cannot do as root. An encoding that initdb refuses ends it there.
		err = embedded.NewDatabase(embedded.DefaultConfig().
			Version(downloadedPostgres).Port(uint32(port.Number)).Encoding("download-only").Logger(io.Discard).
			BinariesPath(dir).CachePath(scratch).RuntimePath(filepath.Join(scratch, "run"))).Start()
		if !hasServer(filepath.Join(dir, "bin")) {
			return fmt.Errorf("download Postgres (or install it, or set WALPOST_TEST_PG_BIN): %w", err)
		}
		return nil
	})
}
