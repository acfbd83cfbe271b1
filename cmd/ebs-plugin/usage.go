package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	sectionAnnotation = "section"
	helpWidth         = 120
)

// printUsage is cobra's usage text with the flags in sections, for there are some forty of them.
func printUsage(command *cobra.Command) error {
	var text strings.Builder
	text.WriteString("Usage:\n")
	if command.HasAvailableSubCommands() {
		fmt.Fprintf(&text, "  %s COMMAND [flags]\n", command.CommandPath())
	} else {
		fmt.Fprintf(&text, "  %s\n", command.UseLine())
	}
	if command.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", command.Example)
	}
	for _, group := range append(slices.Clone(command.Groups()), &cobra.Group{Title: "Other commands:"}) {
		printCommands(&text, command, group)
	}
	titles, sections := flagsBySection(command.LocalFlags())
	for _, title := range titles {
		fmt.Fprintf(&text, "\n%s:\n%s", title, sections[title].FlagUsagesWrapped(helpWidth))
	}
	if command.HasAvailableSubCommands() {
		fmt.Fprintf(&text, "\nRun '%s COMMAND --help' for more about one of them.\n", command.CommandPath())
	}
	_, err := io.WriteString(command.OutOrStderr(), text.String())
	return err
}

func printCommands(text *strings.Builder, parent *cobra.Command, group *cobra.Group) {
	heading := "\n" + group.Title + "\n"
	for _, command := range parent.Commands() {
		if command.GroupID == group.ID && command.IsAvailableCommand() {
			fmt.Fprintf(text, "%s  %-*s  %s\n", heading, command.NamePadding(), command.Name(), command.Short)
			heading = ""
		}
	}
}

// flagsBySection groups flags under their titles, both in the order of definition.
func flagsBySection(flags *pflag.FlagSet) ([]string, map[string]*pflag.FlagSet) {
	var titles []string
	sections := map[string]*pflag.FlagSet{}
	flags.VisitAll(func(flag *pflag.Flag) {
		title := "Flags"
		if named := flag.Annotations[sectionAnnotation]; len(named) > 0 {
			title = named[0]
		}
		if sections[title] == nil {
			titles = append(titles, title)
			sections[title] = &pflag.FlagSet{}
		}
		sections[title].AddFlag(flag)
	})
	return titles, sections
}
