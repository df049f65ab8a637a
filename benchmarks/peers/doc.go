// Peers compares Sluice with Spark's shuffle service, gRPC, net/http, nginx and a
// bare sendfile loop, on the same files. From the root of the repository:
//
//	SLUICE_TEST_SPARK=DIR go run -C benchmarks/peers . -publish
//
// The method, rows and flags are described in benchmarks/README.md.
package main
