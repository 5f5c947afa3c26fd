// Package mlx5 is the codec of the simulated ConnectX-6. Its layouts come
// straight from mlx5dv.h and mlx5-abi.h, so that they share no mistake with
// package mlx5dv.
//
// The page on which CQs are armed is trapped. Send queues are driven by their
// doorbell records, unless the device is to trap every doorbell.
package mlx5
