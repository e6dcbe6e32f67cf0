package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

// Store a blob, whether or not it exists, and read it back. Start a Nimbus first, for instance with "nimbo dev".
func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{Seeds: []string{"localhost:6627"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	const words = "storm\ncloud\n"
	err = c.Create(ctx, "words.txt", strings.NewReader(words), client.CreateOptions{})
	if errors.Is(err, client.ErrExists) {
		err = c.Update(ctx, "words.txt", strings.NewReader(words))
	}
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Download(ctx, "words.txt", os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func ExampleParseACL() {
	acl, err := client.ParseACL("user:alice:wr,bob:a,r")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(acl)
	// Output: u:alice:rw-,u:bob:--a,o::r--
}
