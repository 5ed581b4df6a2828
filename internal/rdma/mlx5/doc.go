// Package mlx5 drives the queues of a raw-packet QP on a ConnectX card directly:
// it writes the work queue entries (WQEs), rings the doorbell and reads the
// completion entries (CQEs) itself, with no library call and no system call.
// libibverbs still makes and destroys the queues.
//
// The layouts are those of infiniband/mlx5dv.h. [Check] compares what this package
// does with what the installed provider does, and must pass before [Take].
package mlx5
