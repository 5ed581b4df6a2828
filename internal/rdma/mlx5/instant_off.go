//go:build !instantcard

package mlx5

func serveInstantCard(*completions) {}
