package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // offers --logging-format=json
)

func loggingFlags() flagSection {
	return flagSection{title: "Logging", define: func(fs *pflag.FlagSet, o *options) {
		o.logging = logsapi.NewLoggingConfiguration()
		logsapi.AddFlags(o.logging, fs)
		fs.Bool("logtostderr", false, "No effect: logs never go to files")

		// The library's own texts send the reader to a feature gate, which is always open here.
		for name, usage := range map[string]string{
			"logging-format":            "Log `format`: text or json",
			"log-flush-frequency":       "Longest time that a buffered line is held back",
			"v":                         "Verbosity `level`: 0 logs failures, 2 every change, 4 also reads and the start of each change",
			"vmodule":                   "Verbosity by source file, as `pattern=N,...` (text format only)",
			"log-text-split-stream":     "In text format, write all but errors to standard output",
			"log-json-split-stream":     "In JSON format, write all but errors to standard output",
			"log-text-info-buffer-size": "With split text streams, buffer this many `bytes` of standard output, such as 64Ki",
			"log-json-info-buffer-size": "With split JSON streams, buffer this many `bytes` of standard output, such as 64Ki",
		} {
			fs.Lookup(name).Usage = usage
		}
	}}
}

func startLogging(config *logsapi.LoggingConfiguration, errorStream io.Writer) error {
	gates := featuregate.NewFeatureGate()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return err
	}
	if err := gates.SetFromMap(map[string]bool{string(logsapi.LoggingAlphaOptions): true}); err != nil {
		return err
	}
	streams := &logsapi.LoggingOptions{ErrorStream: errorStream, InfoStream: os.Stdout}
	if err := logsapi.ValidateAndApplyWithOptions(config, streams, gates); err != nil {
		return fmt.Errorf("check --logging-format and the other logging flags: %w", err)
	}
	return nil
}
