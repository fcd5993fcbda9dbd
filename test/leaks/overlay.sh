#!/bin/sh
# overlay.sh FOLDER PACKAGE... writes FOLDER/overlay.json for `go test -overlay`. It adds an example to each package
# that fails if a goroutine has leaked. Examples run once all tests have ended, the parallel ones too.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
packages=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Name}} {{.Dir}}{{end}}' "$@")

files=
while read -r name dir; do
	cat >"$folder/$name.go.txt" <<-GO
		package ${name}_test

		import (
			"os"

			"example.com/walpost/test/leaks"
		)

		func Example_noGoroutineLeaked() {
			leaks.Report(os.Stdout)
			// Output:
		}
	GO
	files="${files:+$files, }\"$dir/overlay_leaks_test.go\": \"$folder/$name.go.txt\""
done <<PACKAGES
$packages
PACKAGES
echo "{\"Replace\": {$files}}" >"$folder/overlay.json"
