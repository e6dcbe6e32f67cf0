// Command api prints the exported API of the module in the working directory as one Go package, for apidiff to compare.
//
// apidiff knows a type of another package only by its path and name. On the real packages it would therefore report the
// move of an internal type, which no program can notice, and miss the loss of one of its fields, which programs can.
// Here such a type becomes an unexported one of the same package, which apidiff compares by its fields and methods.
//
// blobstore.Store is printed as Blobstore_Store, and the internal coord.Op as coord_Op.
package main

import (
	"fmt"
	"go/format"
	"go/importer"
	"go/token"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("api: ", err)
	}
}

func run() error {
	module, err := goList("-m")
	if err != nil {
		return err
	}
	paths, err := goList("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return err
	}
	p := newPrinter(module)
	packages := importer.ForCompiler(token.NewFileSet(), "gc", openExportData)
	for _, path := range strings.Fields(paths) {
		if isInternal(path) {
			continue
		}
		pkg, err := packages.Import(path)
		if err != nil {
			return err
		}
		p.addPackage(pkg)
	}
	source, err := format.Source(p.source())
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(source)
	return err
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

func openExportData(path string) (io.ReadCloser, error) {
	file, err := goList("-export", "-f", "{{.Export}}", path)
	if err != nil {
		return nil, err
	}
	return os.Open(file)
}

func goList(args ...string) (string, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}
