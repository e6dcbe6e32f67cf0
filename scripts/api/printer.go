package main

import (
	"fmt"
	"go/constant"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// printer collects the declarations of exported names, and of the module's types that they lead to.
type printer struct {
	module       string
	packages     map[string]*types.Package // the module's, by path
	imports      map[string]bool           // the paths of all others
	declarations map[string]string         // by printed name
}

func newPrinter(module string) *printer {
	return &printer{
		module:       module,
		packages:     map[string]*types.Package{},
		imports:      map[string]bool{},
		declarations: map[string]string{},
	}
}

func (p *printer) addPackage(pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			p.add(object)
		}
	}
}

// add declares an object unless it has been declared, and returns its printed name.
func (p *printer) add(object types.Object) string {
	pkg := object.Pkg()
	name := pkg.Name() + "_" + object.Name()
	if object.Exported() && !isInternal(pkg.Path()) {
		name = strings.ToUpper(name[:1]) + name[1:]
	}
	if _, ok := p.declarations[name]; !ok {
		p.declarations[name] = "" // a type may refer to itself
		p.declarations[name] = p.declaration(name, object)
	}
	return name
}

func (p *printer) declaration(name string, object types.Object) string {
	switch object := object.(type) {
	case *types.Const:
		return p.constant(name, object)
	case *types.Func:
		return p.function(name, object)
	case *types.TypeName:
		if alias, ok := object.Type().(*types.Alias); ok {
			return fmt.Sprintf("type %s = %s\n", p.typeString(alias), p.typeString(alias.Rhs()))
		}
		return p.definedType(object.Type().(*types.Named))
	}
	return fmt.Sprintf("var %s %s\n", name, p.typeString(object.Type()))
}

func (p *printer) constant(name string, c *types.Const) string {
	value := c.Val().ExactString()
	if c.Val().Kind() == constant.Float {
		value = "1.0 * " + value // it is written as a fraction
	}
	if basic, ok := c.Type().(*types.Basic); ok && basic.Info()&types.IsUntyped != 0 {
		return fmt.Sprintf("const %s = %s\n", name, value)
	}
	return fmt.Sprintf("const %s %s = %s\n", name, p.typeString(c.Type()), value)
}

func (p *printer) function(name string, f *types.Func) string {
	return fmt.Sprintf("func %s%s { panic(0) }\n", name, strings.TrimPrefix(p.typeString(f.Type()), "func"))
}

func (p *printer) definedType(named *types.Named) string {
	text := fmt.Sprintf("type %s %s\n", p.typeString(named), p.underlying(named))
	for method := range named.Methods() {
		if method.Exported() {
			receiver := p.typeString(method.Signature().Recv().Type())
			text += p.function("("+receiver+") "+method.Name(), method)
		}
	}
	return text
}

func (p *printer) underlying(named *types.Named) string {
	switch t := named.Underlying().(type) {
	case *types.Struct:
		return p.structure(t)
	case *types.Interface:
		if isInternal(named.Obj().Pkg().Path()) {
			return p.sealedInterface(t)
		}
	}
	return p.typeString(named.Underlying())
}

// structure leaves out unexported fields, and keeps the one thing about them that shows: whether they allow ==.
func (p *printer) structure(s *types.Struct) string {
	text := "struct {\n"
	for field := range s.Fields() {
		if field.Embedded() {
			text += p.typeString(field.Type()) + "\n"
		} else if field.Exported() {
			text += field.Name() + " " + p.typeString(field.Type()) + "\n"
		}
	}
	if !types.Comparable(s) {
		text += "_ [0]func()\n"
	}
	return text + "}"
}

// sealedInterface adds an unexported method, which tells apidiff that only this module implements the interface. It
// may then gain methods.
func (p *printer) sealedInterface(i *types.Interface) string {
	text := "interface {\n"
	for method := range i.Methods() {
		if method.Exported() {
			text += method.Name() + strings.TrimPrefix(p.typeString(method.Type()), "func") + "\n"
		}
	}
	return text + "sealed()\n}"
}

// ownType matches what qualify makes of one of the module's types.
var ownType = regexp.MustCompile(`«([^»]+)»\.(\w+)`)

// madeUpName matches a name that the compiler gives to an unnamed result.
var madeUpName = regexp.MustCompile(`#rv\d+ `)

// typeString prints a type, and declares the module's types that it names.
func (p *printer) typeString(t types.Type) string {
	text := madeUpName.ReplaceAllString(types.TypeString(t, p.qualify), "")
	return ownType.ReplaceAllStringFunc(text, func(reference string) string {
		match := ownType.FindStringSubmatch(reference)
		return p.add(p.packages[match[1]].Scope().Lookup(match[2]))
	})
}

func (p *printer) qualify(pkg *types.Package) string {
	if !strings.HasPrefix(pkg.Path()+"/", p.module+"/") {
		p.imports[pkg.Path()] = true
		return pkg.Name()
	}
	p.packages[pkg.Path()] = pkg
	return "«" + pkg.Path() + "»"
}

func (p *printer) source() []byte {
	text := []byte("package api\n\nimport (\n")
	for _, path := range slices.Sorted(maps.Keys(p.imports)) {
		text = fmt.Appendf(text, "%q\n", path)
	}
	text = append(text, ")\n"...)
	for _, name := range slices.Sorted(maps.Keys(p.declarations)) {
		text = fmt.Appendf(text, "\n%s", p.declarations[name])
	}
	return text
}
