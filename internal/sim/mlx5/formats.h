#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <stddef.h>

/* Go cannot name the members of a union. */
enum {
	CQE_SLID = offsetof(struct mlx5_cqe64, slid),
	CQE_FLAGS_RQPN = offsetof(struct mlx5_cqe64, flags_rqpn),
	CQE_OP_OWN = offsetof(struct mlx5_cqe64, op_own),
};
