// The Go generator cannot key a map by a list, so package assignment is written by hand. This file only names its type.

namespace go assignment

struct Assignment {}
