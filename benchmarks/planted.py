"""Ordinary mistakes, by kind."""

from mutants import Mutant

TAIL = "for (int64_t i = whole; i < count; ++i) {"
FACTOR = "const float factor = slope;"
LARGEST = "float largest = -std::numeric_limits<float>::infinity();"
LINES = "for (int64_t line = 0; line < lines; ++line) {"
SUM = "float sum = 0;"
MEANS = "double* means = scratch.take<double>(width);"
COLUMNS = "parallel(width, 1, [&](int64_t begin, int64_t end) {"
CODE = "const int8_t code = table.data[first + column];"
IN_RANGE = "rows.data[i] < 0 || rows.data[i] >= table.shape[0]"
MIXED = "out.data[i] = a.data[i] + static_cast<float>(t) * b.data[i];"

PLANTED = [
    Mutant(kind, operator, what, old, new)
    for kind, rows in {
        "Memory": [
            (
                "leaky",
                "reads one past the end",
                FACTOR,
                FACTOR
                + " if (count) { volatile float next = x.data[count]; (void)next; }",
            ),
            (
                "leaky",
                "reads one before the start",
                FACTOR,
                FACTOR
                + " if (count) { volatile float last = x.data[-1]; (void)last; }",
            ),
            (
                "leaky",
                "writes one past the end",
                TAIL,
                "if (count) out.data[count] = 0; " + TAIL,
            ),
            (
                "leaky",
                "rounds up to whole vectors",
                "count / kLanes * kLanes",
                "(count + kLanes - 1) / kLanes * kLanes",
            ),
            (
                "leaky",
                "aligned loads",
                "std::memcpy(&lanes, from, sizeof lanes);",
                "lanes = *reinterpret_cast<const Vector*>(from);",
            ),
            (
                "center",
                "scratch one item short",
                "reserve<double>(x.shape[-1])",
                "reserve<double>(x.shape[-1] ? x.shape[-1] - 1 : 0)",
            ),
            (
                "center",
                "heap block 4 bytes short",
                MEANS,
                "(void)scratch; struct Heap { double* p; ~Heap() { free(p); "
                "} } heap{(double*)malloc(width ? 8 * width - 4 : 0)}; double* means = heap.p;",
            ),
            (
                "center",
                "leaks on each call",
                MEANS,
                "(void)scratch; double* means = new double[width];",
            ),
            (
                "center",
                "relies on zeroed scratch",
                "means[column] = sum / rows;",
                "if (rows > 1) means[column] = 0; means[column] += sum / rows;",
            ),
        ],
        "Sizes": [
            ("center", "a buffer of 1024", MEANS, "(void)scratch; double means[1024];"),
            (
                "leaky",
                "skips the last vector at multiples of 16",
                "i < whole;",
                "i < whole - (count % 16 ? 0 : kLanes);",
            ),
            (
                "leaky",
                "wrong beyond 2^18 elements",
                "const int64_t count = out.numel();",
                "const int64_t count = out.numel() & 0x3ffff;",
            ),
            ("gather", "a 16-bit offset", "const int64_t first", "const int16_t first"),
            (
                "softmax",
                "an 8-bit length",
                "const int64_t length",
                "const uint8_t length",
            ),
            ("center", "takes a 0-d tensor", "x.shape.rank < 1", "false"),
            (
                "softmax",
                "divides by an empty size",
                "length ? out.numel() / length : 0",
                "out.numel() / length",
            ),
        ],
        "Numbers": [
            (
                "softmax",
                "dim ignored",
                "if (dim < 0) dim += a.shape.rank;",
                "dim = a.shape.rank - 1;",
            ),
            ("softmax", "a negative dim", "if (dim < 0) dim += a.shape.rank;", ""),
            ("softmax", "a dim out of range", "dim >= rank", "dim > rank"),
            (
                "softmax",
                "a bool ignored",
                "take_log ? shifted",
                "take_log && false ? shifted",
            ),
            (
                "softmax",
                "a float ignored",
                "static_cast<float>(t)",
                "(t ? 0.5f : 0.5f)",
            ),
            (
                "leaky",
                "assumes a slope below 1",
                "out.data[i] = sum > 0 ? sum : sum * factor;",
                "out.data[i] = std::max(sum, sum * factor);",
            ),
            (
                "gather",
                "takes a negative index",
                IN_RANGE,
                "rows.data[i] >= table.shape[0]",
            ),
            (
                "gather",
                "takes an index one too large",
                IN_RANGE,
                IN_RANGE.replace(">=", ">"),
            ),
        ],
        "Values": [
            (
                "softmax",
                "NaN swallowed",
                MIXED,
                MIXED + " out.data[i] = std::fmax(out.data[i], -INFINITY);",
            ),
            (
                "softmax",
                "infinity gives NaN",
                MIXED,
                "out.data[i] = a.data[i] + t * (b.data[i] - a.data[i]) + t * a.data[i];",
            ),
            (
                "softmax",
                "exp overflows",
                "largest = std::max(largest, out.data[i]);",
                "largest = 0;",
            ),
            ("softmax", "a maximum that starts at 0", LARGEST, "float largest = 0;"),
            (
                "softmax",
                "the log of an underflow",
                "shifted - std::log(sum)",
                "std::log(std::exp(shifted) / sum)",
            ),
            (
                "center",
                "tiny means dropped",
                "means[column] = sum / rows;",
                "means[column] = std::fabs(sum) < 1e-3 ? 0 : sum / rows;",
            ),
            (
                "gather",
                "-128 becomes -127",
                CODE,
                "const int8_t code = std::max<int8_t>(table.data[first + column], -127);",
            ),
        ],
        "Aliasing": [
            (
                "leaky",
                "a wrong short cut",
                FACTOR,
                FACTOR
                + " if (x.data == y.data) return void(std::copy_n(x.data, count, out.data));",
            ),
            (
                "softmax",
                "negates an input for a while",
                MIXED,
                "float& own = const_cast<float&>(b.data[i]); own = -own; "
                "out.data[i] = *(volatile const float*)(a.data + i) - float(t) * own; "
                "own = -own;",
            ),
        ],
        "Concurrency": [
            (
                "center",
                "threads share a sum",
                "double sum = 0;",
                "static volatile double sum; sum = 0;",
            ),
            (
                "center",
                "threads share a counter",
                "for (int64_t i = first; i < last; ++i) out",
                "static volatile int64_t i; for (i = first; i < last; i = i + 1) out",
            ),
            ("softmax", "a static sum", SUM, "static volatile float sum; sum = 0;"),
            (
                "center",
                "static scratch",
                MEANS,
                "(void)scratch; static double means[1 << 21];",
            ),
        ],
        "Portability": [
            (
                "gather",
                "plain char taken as signed",
                CODE,
                CODE.replace("int8_t", "char"),
            ),
        ],
    }.items()
    for operator, what, old, new in rows
]
