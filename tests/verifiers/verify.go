// Prints yes or no for each chain after the first argument, which names the anchors.
package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

func read(path string) ([]byte, *x509.CertPool) {
	text, err := os.ReadFile(path)
	pool := x509.NewCertPool()
	if err != nil || !pool.AppendCertsFromPEM(text) {
		panic(path)
	}
	return text, pool
}

func main() {
	_, roots := read(os.Args[1])
	for _, path := range os.Args[2:] {
		text, chain := read(path)
		block, _ := pem.Decode(text)
		leaf, err := x509.ParseCertificate(block.Bytes)
		if err == nil {
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: chain})
		}
		fmt.Println(map[bool]string{true: "yes", false: "no"}[err == nil])
	}
}
