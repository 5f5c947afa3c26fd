#include <stdbool.h>

#include <infiniband/verbs.h>

#define BATCH 16
#define SLOTS 32
#define MAX_PIECES 4
#define MAX_QPS 1024
#define ACCESS_KEY 0x1234

/* A loop gives 0 or its sum, or FAILED. */
#define FAILED UINT64_MAX

#define REQUESTS(X) \
	X(SEND) X(SEND_IMM) X(WRITE) X(WRITE_IMM) X(READ) X(ATOMIC) X(INLINE) X(GATHER) X(GATHER_FOUR) \
	X(DATAGRAM) X(MIXED) X(SCATTERED) X(XRC) X(DC) X(KEY) X(SIGNED_KEY)
#define ENUMERATE(name) REQ_##name,
enum request { REQUESTS(ENUMERATE) };

enum detail { DETAIL_NONE, DETAIL_IMM, DETAIL_SOURCE };

/* The queues, and the tables of work.go. */
struct work {
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_ah *ah;
	uint32_t qpn, qkey; /* qpn is also an XRC SRQ's number, or a DCT's */
	void *vendor, *key; /* struct mlx5dv_qp_ex and mlx5dv_mkey */
	enum request request;
	enum detail detail;
	struct ibv_sge local[SLOTS + MAX_PIECES], inbox[SLOTS];
	struct remote {
		uint64_t addr;
		uint32_t rkey;
	} remote[SLOTS];
	uint16_t order[MAX_QPS];
	struct ibv_qp *qps[MAX_QPS];
	struct ibv_qp_ex *qps_ex[MAX_QPS];
};

struct ibv_pd *make_thread_domain(struct ibv_pd *pd, struct ibv_td **td);
struct ibv_srq *make_srq(struct ibv_pd *pd, uint32_t depth);
struct ibv_qp *make_qp(struct ibv_pd *pd, const struct work *w, struct ibv_qp_cap cap, bool extended);

/* One verb each, as a plain binding would call them. */
int one_recv(const struct work *w, uint64_t id);
int one_recv_batch(const struct work *w, uint64_t id);
int one_send(const struct work *w, uint64_t id);
int one_send_batch(const struct work *w, uint64_t id);

uint64_t loop_empty(const struct work *w, int n);
uint64_t loop_poll(const struct work *w, int n, int batch);
uint64_t loop_recv(const struct work *w, uint64_t end, int batch);
uint64_t loop_send(const struct work *w, uint64_t id, uint64_t end, int batch);

/* Sends of which each is signalled and names its destination. */
uint64_t loop_send_efa(const struct work *w, uint64_t id, uint64_t end, int batch);

/* The same through ibv_start_poll and ibv_wr_*. */
uint64_t loop_empty_ex(const struct work *w, int n);
uint64_t loop_poll_ex(const struct work *w, int n, int batch);
uint64_t loop_send_ex(const struct work *w, uint64_t id, uint64_t end, int batch);
