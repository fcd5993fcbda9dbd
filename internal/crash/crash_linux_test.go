package crash

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// howVariable makes the test binary crash in the way that it names.
const howVariable = "WALPOST_TEST_CRASH"

func TestMain(m *testing.M) {
	if how := os.Getenv(howVariable); how != "" {
		crashBy(how)
	}
	m.Run()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// crashBy prepares a process that could dump core, reports what the kernel and Prometheus then see, and crashes.
func crashBy(how string) {
	var core syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_CORE, &core))
	must(syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Cur: core.Max, Max: core.Max}))
	if os.Getuid() == 0 { // root could read /proc/self whatever its owner
		must(syscall.Setuid(65534))
		must(unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
	must(Prepare())

	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	must(err)
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{ReportErrors: true}))
	metrics, err := registry.Gather()
	must(err)
	fmt.Println("dumpable:", dumpable, "metrics:", metrics)

	switch how {
	case "panic":
		go panic("in another goroutine")
	case "memory":
		fmt.Println(len(make([]byte, 1<<47)))
	case "map":
		shared := map[int]int{}
		for range 4 {
			go func() {
				for i := 0; ; i++ {
					shared[i%1000] = i
				}
			}()
		}
	case "stack":
		debug.SetMaxStack(1 << 20)
		var recurse func() int
		recurse = func() int { return recurse() + 1 }
		recurse()
	}
	select {}
}

// crashed runs a process that crashes, and returns how it ended and what it printed.
func crashed(t *testing.T, how string) (syscall.WaitStatus, string) {
	t.Helper()
	binary, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), binary)
	cmd.Env = []string{howVariable + "=" + how, "GOMAXPROCS=4"}
	cmd.Dir = t.TempDir()
	require.NoError(t, os.Chmod(cmd.Dir, 0o777))
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, err)
	return cmd.ProcessState.Sys().(syscall.WaitStatus), string(out)
}

func TestACrashAbortsWithATraceAndNoCore(t *testing.T) {
	for how, cause := range map[string]string{
		"panic": "panic: in another goroutine", "map": "concurrent map writes", "stack": "stack overflow",
		"memory": "runtime.mallocgcLarge", // the message is another under the race detector
	} {
		t.Run(how, func(t *testing.T) {
			status, out := crashed(t, how)
			require.Equal(t, syscall.SIGABRT, status.Signal(), "exit %d\n%s", status.ExitStatus(), out)
			require.False(t, status.CoreDump())
			for _, text := range []string{cause, "crash.crashBy", "dumpable: 0", "process_open_fds", "process_resident_memory_bytes"} {
				require.Contains(t, out, text)
			}
		})
	}
}
