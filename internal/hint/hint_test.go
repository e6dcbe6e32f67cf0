package hint

import (
	"os/exec"
	"strings"
	"testing"
)

func TestCommandGivesAShellTheNameAsOneArgument(t *testing.T) {
	for _, name := range []string{
		"words", "two  spaces ", "漢字", "-w", "--to 9", "it's", `"q"`, "$HOME", "$(echo x)", "`echo x`", "a;b|c&d", "*", "~", "#", "{a,b}", "!!",
		"a\tb", "\t", "-\t' \t", " lead", "-", "--", "model.v2:1", "ü\u200d",
	} {
		want := "<describe><" + name + ">"
		if strings.HasPrefix(name, "-") {
			want = "<describe><--><" + name + ">"
		}
		line := Command("describe", name)
		if strings.Contains(line, "\t") {
			t.Errorf("%q has a tab, which a terminal would not paste", line)
		}
		got, err := exec.CommandContext(t.Context(), "sh", "-c", `nimbo() { printf '<%s>' "$@"; }; `+line).CombinedOutput()
		if err != nil || string(got) != want {
			t.Errorf("%s gave %q, %v; want %q", line, got, err, want)
		}
	}
	for _, name := range []string{"a\nb", "\x1b[201~", `a\`, "\xff"} {
		if line := Command("describe", name); line != "" {
			t.Errorf("name %q has the command %q", name, line)
		}
	}
}
