package monitoring

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/chromedp"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var shots = flag.String("shots", "", "save screenshots of the dashboard in this `directory`")

// browser is a tab of a headless Chromium. The test fails if a page breaks its Content-Security-Policy.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testbed.Chromium(t)),
		chromedp.StartTimeout(drive.Patience), chromedp.DisableGPU, chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 { // Chromium has no sandbox for root
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := context.WithTimeout(context.Background(), 5*drive.Patience)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)

	var mu sync.Mutex
	var violations []string
	drive.Must(t, chromedp.Listen(ctx, func(event any) {
		if e, ok := event.(*log.EventEntryAdded); ok && e.Entry.Source != "network" && e.Entry.Level == "error" {
			mu.Lock()
			defer mu.Unlock()
			violations = append(violations, e.Entry.Text)
		}
	}))
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		drive.Equal(t, "errors in the console", violations, nil)
	})
	return &browser{t, ctx}
}

// follow does what leads to another page, and waits for it.
func (b *browser) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	drive.Must(b.t, err)
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.follow(chromedp.Navigate(url))
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.follow(chromedp.Click(chromedp.CSS(selector)))
}

// press clicks on what leads to no other page.
func (b *browser) press(selector string) {
	b.t.Helper()
	drive.Must(b.t, chromedp.Do(b.ctx, chromedp.Click(chromedp.CSS(selector))))
}

func (b *browser) search(query string) {
	b.t.Helper()
	b.follow(chromedp.SendKeys(chromedp.CSS("input[name=q]"), query), chromedp.Click(chromedp.CSS("button")))
}

func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	drive.Must(b.t, err)
	return value
}

// texts returns the text of each element that the selector finds.
func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent.trim())`, selector))
}

// command returns the first suggested command below the selector, as a user who selects and copies it gets it.
func (b *browser) command(selector string) string {
	b.t.Helper()
	return b.copied(selector + " .command")
}

func (b *browser) copied(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`{
		const selection = getSelection()
		selection.selectAllChildren(document.querySelector(%q))
		const text = selection.toString()
		selection.empty()
		text
	}`, selector))
}

// shows checks that the page has the phrases in sight and no foreign element, and fits wide and narrow screens.
func (b *browser) shows(name string, phrases ...string) {
	b.t.Helper()
	for _, screen := range []struct {
		name, scheme string
		width        int64
	}{{"320", "light", 320}, {"390", "dark", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		if screen.name == "dark" && *shots == "" { // its layout is that of the light one
			continue
		}
		drive.Must(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(screen.width, 720)))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
		})
		drive.Must(b.t, err)
		overflowing := evaluate[int](b, `[...document.querySelectorAll("html, .card")].filter(e => e.scrollWidth > e.clientWidth).length`)
		drive.Equal(b.t, name+": elements wider than a "+screen.name+" screen", overflowing, 0)
		hidden := evaluate[int](b, `[...document.querySelectorAll("#history time, td.end time")].filter(e => !e.checkVisibility()).length`)
		drive.Equal(b.t, name+": blobs' times that a "+screen.name+" screen hides", hidden, 0)
		if *shots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			drive.Must(b.t, err)
			drive.Must(b.t, os.WriteFile(filepath.Join(*shots, name+"-"+screen.name+".png"), picture, 0o644))
		}
	}
	drive.Mentions(b.t, evaluate[string](b, "document.body.innerText"), phrases...)
	drive.Equal(b.t, name+": elements that no template has", b.texts("script, iframe, marquee, main img"), []string{})
}
