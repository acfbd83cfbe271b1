package cluster

import (
	"embed"
	"strings"
	"text/template"

	"github.com/stretchr/testify/require"
)

//go:embed files
var files embed.FS

// render fills in one of the embedded files.
func render(t T, name string, values map[string]string) string {
	file, err := template.ParseFS(files, "files/"+name)
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, file.Option("missingkey=error").Execute(&text, values))
	return text.String()
}
