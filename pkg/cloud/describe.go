package cloud

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	pageSize int32 = 500
	// unpaged is for a filter that matches little. EC2 cuts pages before it filters, so a
	// paged search walks the whole account.
	unpaged int32 = 0
)

// exactly is a filter for the given values, with EC2's wildcards taken as text.
func exactly(name string, values ...string) types.Filter {
	escaper := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)
	filter := types.Filter{Name: &name}
	for _, value := range values {
		filter.Values = append(filter.Values, escaper.Replace(value))
	}
	return filter
}

// tagFilters selects what has all the tags; an empty value stands for any.
func tagFilters(having Tags) []types.Filter {
	var filters []types.Filter
	for _, key := range slices.Sorted(maps.Keys(having)) {
		if having[key] == "" {
			filters = append(filters, exactly("tag-key", key))
		} else {
			filters = append(filters, exactly("tag:"+key, having[key]))
		}
	}
	return filters
}

// eachPage calls page until it returns no token. An empty page does not end a listing.
func eachPage(page func(token *string) (next *string, err error)) error {
	var token *string
	for {
		next, err := page(token)
		if err != nil || aws.ToString(next) == "" {
			return err
		}
		token = next
	}
}

// skippingMissing calls describe for a list of IDs, which EC2 fails whole when one is
// unknown, until every known ID has been described.
func skippingMissing(ids []string, prefix string, describe func(ids []string) error) error {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !wellFormed(id, prefix) })
	if len(ids) == 0 {
		return nil // to EC2, an empty list means everything
	}
	err := describe(ids)
	var failure *APIError
	if !errors.Is(err, ErrNotFound) || !errors.As(err, &failure) {
		return err
	}
	named := strings.FieldsFunc(failure.Message, func(r rune) bool { return strings.ContainsRune(` ,'"[]`, r) })
	rest := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return slices.Contains(named, id) || slices.Contains(named, id+".")
	})
	if len(rest) < len(ids) {
		return skippingMissing(rest, prefix, describe)
	}
	if len(ids) == 1 {
		return nil
	}
	half := len(ids) / 2
	if err := skippingMissing(ids[:half], prefix, describe); err != nil {
		return err
	}
	return skippingMissing(ids[half:], prefix, describe)
}

func tagsFrom(list []types.Tag) Tags {
	tags := make(Tags, len(list))
	for _, tag := range list {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// list is sorted, so that a replayed request is the same request.
func (t Tags) list() []types.Tag {
	var list []types.Tag
	for _, key := range slices.Sorted(maps.Keys(t)) {
		list = append(list, types.Tag{Key: aws.String(key), Value: aws.String(t[key])})
	}
	return list
}

// naming returns the tags of a new resource, with the one that it is found by.
func (t Tags) naming(resource types.ResourceType, nameTag, name string) []types.TagSpecification {
	tags := Tags{}
	maps.Copy(tags, t)
	tags[nameTag] = name
	return []types.TagSpecification{{ResourceType: resource, Tags: tags.list()}}
}
