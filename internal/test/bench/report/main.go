//go:build linux && cgo && amd64

// Command report measures the ops of package bench, and prints their figures and
// ratios as Markdown tables. Its flags narrow it down:
//
//	go run ./internal/test/bench/report -models mlx5 -ops 'write.*,poll16' -paths c,direct
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/goibv/goibv/ibvsim"
	"github.com/goibv/goibv/internal/test/bench"
)

func main() {
	log.SetFlags(0)
	const list = " to measure, as regular expressions for whole names with commas between them"
	models := flag.String("models", ".*", "the models"+list)
	ops := flag.String("ops", ".*", "the ops"+list)
	paths := flag.String("paths", ".*", "the paths"+list)
	passes := flag.Int("passes", 3, "how often to measure everything, on new queues")
	turns := flag.Int("turns", 3, "how many turns each path of an op takes in a pass")
	flag.Parse()
	if flag.NArg() > 0 || *passes < 1 || *turns < 1 {
		log.Fatal("report takes only flags, and at least one pass and one turn: see -help")
	}

	r := results{paths: must(pick(bench.Paths, *paths, func(p bench.Path) string { return string(p) }))}
	chosen := must(pick(slices.Concat(bench.Matrix, bench.Further), *ops, func(o bench.Op) string { return o.Name }))
	for _, model := range must(pick(bench.Models, *models, func(m ibvsim.Model) string { return string(m) })) {
		for _, o := range chosen {
			if o.Has(model, bench.PathDirect) {
				r.rows = append(r.rows, &row{model: model, op: o, further: slices.Contains(bench.Further, o)})
			}
		}
	}
	// Whole passes: a slow spell then spoils one sample of many figures.
	for pass := range *passes {
		log.Printf("pass %d of %d", pass+1, *passes)
		for _, row := range r.rows {
			row.keepBest(must(bench.Measure(row.model, row.op, r.paths, *turns)))
		}
	}
	cpu := regexp.MustCompile(`(?m)^model name\s*: (.*)`).FindSubmatch(must(os.ReadFile("/proc/cpuinfo")))
	if cpu != nil {
		fmt.Printf("%s. ", cpu[1])
	}
	fmt.Print(r)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// pick gives those of all whose names match one of the patterns, each of which must match some.
func pick[T any](all []T, patterns string, name func(T) string) (picked []T, err error) {
	var names []string
	for _, item := range all {
		names = append(names, name(item))
	}
	var wanted []*regexp.Regexp
	for pattern := range strings.SplitSeq(patterns, ",") {
		re, err := regexp.Compile("^(?:" + strings.TrimSpace(pattern) + ")$")
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(names, re.MatchString) {
			return nil, fmt.Errorf("%q matches none of %s", pattern, strings.Join(names, ", "))
		}
		wanted = append(wanted, re)
	}
	for i, item := range all {
		if slices.ContainsFunc(wanted, func(re *regexp.Regexp) bool { return re.MatchString(names[i]) }) {
			picked = append(picked, item)
		}
	}
	return picked, nil
}
