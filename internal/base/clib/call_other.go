//go:build !amd64 || noverbs || go1.27

package clib

func call(args *Args) { args.result = Call(args.function, args.values[:]) }
