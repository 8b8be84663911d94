package plait_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"plait.dev/plait"
)

// A struct with only exported fields can be written with no keys, and then a new field breaks programs.
func TestEveryStructCanGrow(t *testing.T) {
	seen := 0
	for _, path := range must(filepath.Glob("*.go")) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		ast.Inspect(must(parser.ParseFile(token.NewFileSet(), path, nil, 0)), func(node ast.Node) bool {
			if spec, _ := node.(*ast.TypeSpec); spec != nil && spec.Name.IsExported() {
				if it, _ := spec.Type.(*ast.StructType); it != nil {
					if seen++; !hasPrivateField(it) {
						t.Errorf("%s needs a first field `_ struct{}`", spec.Name)
					}
				}
			}
			return true
		})
	}
	equal(t, seen > 20, true)
}

func hasPrivateField(it *ast.StructType) bool {
	for _, field := range it.Fields.List {
		if len(field.Names) > 0 && !field.Names[0].IsExported() {
			return true
		}
	}
	return false
}

func TestEveryKindOfTheLibraryHasAName(t *testing.T) {
	kinds := []plait.Kind{
		plait.ErrInvalidInput, plait.ErrCanceled, plait.ErrTimedOut, plait.ErrTruncated, plait.ErrClosed,
		plait.ErrPeerLost, plait.ErrUnreachable, plait.ErrRejected, plait.ErrAccessDenied, plait.ErrProtocol,
		plait.ErrLimit, plait.ErrAddressInUse, plait.ErrCallback, plait.ErrForked, plait.ErrUnsupported, plait.ErrSystem,
	}
	for index, kind := range kinds {
		equal(t, kind, plait.Kind(-1-index))
	}
	equal(t, plait.Kind(-1-len(kinds)).Error(), "unknown")
}
