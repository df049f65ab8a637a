package cli

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

const sizeUnits = "KMGTP"

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([` + sizeUnits + `])I?)?B?$`)

// ParseSize reads a count of bytes such as 4096, 4k, 4KiB or 1.5GiB. Every unit
// is a power of 1024, as in Spark's settings.
func ParseSize(text string) (int64, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil || match[2] == "" && strings.Contains(match[1], ".") {
		return 0, errors.New("write a size like 4096, 4k, 4KiB or 1.5GiB")
	}
	size, _ := new(big.Rat).SetString(match[1])
	if unit := match[2]; unit != "" {
		size.Mul(size, big.NewRat(1024<<(10*strings.Index(sizeUnits, unit)), 1))
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if !bytes.IsInt64() {
		return 0, errors.New("the size is too large")
	}
	return bytes.Int64(), nil
}

// FormatSize rounds a count of bytes for people to read: "512 B", "4.0 KiB".
func FormatSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1023.95 && unit < len(sizeUnits)-1; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, sizeUnits[unit])
}

// SizeVar defines a flag that takes what [ParseSize] reads.
func SizeVar[T int | int64](flags *pflag.FlagSet, p *T, name string, value T, usage string) {
	*p = value
	flags.Var(sizeValue[T]{p}, name, usage)
}

type sizeValue[T int | int64] struct{ p *T }

func (sizeValue[T]) Type() string { return "size" }

func (v sizeValue[T]) Set(text string) error {
	n, err := ParseSize(text)
	if err == nil {
		*v.p = T(n)
	}
	return err
}

// String is exact, so that a default in the help can be typed back.
func (v sizeValue[T]) String() string {
	n, unit := int64(*v.p), ""
	for i := 0; n != 0 && n%1024 == 0 && i < len(sizeUnits); i++ {
		n, unit = n/1024, sizeUnits[i:i+1]+"iB"
	}
	return strconv.FormatInt(n, 10) + unit
}
