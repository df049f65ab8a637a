// Package spark holds the tests that run unmodified Apache Spark against the
// sluice command. docs/spark.md says how to run them.
package spark
