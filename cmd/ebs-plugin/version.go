package main

import (
	"cmp"
	"encoding/json"
	"runtime"
	"runtime/debug"
)

// version is set by the linker, with -X main.version=v1.2.3.
var version string

type buildInfo struct {
	DriverVersion string `json:"driverVersion"`
	GitCommit     string `json:"gitCommit"`
	// BuildDate is the commit's time, so that a build can be reproduced.
	BuildDate string `json:"buildDate"`
	GoVersion string `json:"goVersion"`
	Compiler  string `json:"compiler"`
	Platform  string `json:"platform"`
}

func readBuildInfo() buildInfo {
	info := buildInfo{
		DriverVersion: version,
		GoVersion:     runtime.Version(),
		Compiler:      runtime.Compiler,
		Platform:      runtime.GOOS + "/" + runtime.GOARCH,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		if build.Main.Version != "(devel)" {
			info.DriverVersion = cmp.Or(version, build.Main.Version)
		}
		for _, setting := range build.Settings {
			switch setting.Key {
			case "vcs.revision":
				info.GitCommit = setting.Value
			case "vcs.time":
				info.BuildDate = setting.Value
			}
		}
	}
	info.DriverVersion = cmp.Or(info.DriverVersion, "dev")
	return info
}

func (b buildInfo) String() string {
	text, _ := json.MarshalIndent(b, "", "  ") // strings always encode
	return string(text)
}
