// Package spark holds the tests that run Apache Spark, with the plug-in and without,
// against the sluice command. docs/spark.md says how to run them.
package spark
