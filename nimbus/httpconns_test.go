package nimbus

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func TestSilentHTTPConnectionsMakeWay(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = newHTTPConns(func() int { return 4 }, nil).track
	server.Start()
	defer server.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		drive.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		drive.Must(t, conn.SetDeadline(time.Now().Add(drive.Patience)))
		return conn
	}
	get := func(conn net.Conn) {
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: nimbo\r\n\r\n")
		drive.Must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		drive.Must(t, err)
		drive.Must(t, response.Body.Close())
	}

	scraper := dial()
	get(scraper)
	first := dial()
	for range 20 {
		dial()
	}
	get(dial())
	get(scraper)
	_, err := first.Read(make([]byte, 1))
	drive.Equal(t, "the oldest silent connection", err, io.EOF)
}
