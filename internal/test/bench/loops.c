//go:build linux && cgo && amd64

#include "loops.h"

#include <endian.h>
#include <errno.h>

#include "../../sys/libmlx5/newer.h"

/*
 * Each loop is written once, and compiled for each kind of request and each size of
 * batch, so that it tests neither: the code is that of a program that posts one kind.
 */
#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED enum request kind_at(enum request r, int i)
{
	static const enum request mixed[] = {REQ_WRITE, REQ_READ, REQ_SEND, REQ_WRITE_IMM};

	return r == REQ_MIXED ? mixed[i % 4] : r;
}

SPECIALISED int pieces(enum request r)
{
	return r == REQ_GATHER ? 2 : r == REQ_GATHER_FOUR || r >= REQ_KEY ? 4 : 1;
}

SPECIALISED enum ibv_wr_opcode opcode(enum request r)
{
	switch (r) {
	case REQ_SEND_IMM:
		return IBV_WR_SEND_WITH_IMM;
	case REQ_WRITE:
	case REQ_SCATTERED:
		return IBV_WR_RDMA_WRITE;
	case REQ_WRITE_IMM:
		return IBV_WR_RDMA_WRITE_WITH_IMM;
	case REQ_READ:
		return IBV_WR_RDMA_READ;
	case REQ_ATOMIC:
		return IBV_WR_ATOMIC_CMP_AND_SWP;
	default:
		return IBV_WR_SEND;
	}
}

SPECIALISED int qp_of(const struct work *w, enum request r, uint64_t id)
{
	return r == REQ_SCATTERED ? w->order[id] : 0;
}

struct ibv_pd *make_thread_domain(struct ibv_pd *pd, struct ibv_td **td)
{
	struct ibv_parent_domain_init_attr attr = {.pd = pd};

	*td = attr.td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0});
	return attr.td ? ibv_alloc_parent_domain(pd->context, &attr) : NULL;
}

struct ibv_srq *make_srq(struct ibv_pd *pd, uint32_t depth)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = depth, .max_sge = 1}});
}

struct ibv_qp *make_qp(struct ibv_pd *pd, const struct work *w, struct ibv_qp_cap cap, bool extended)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = w->cq,
		.recv_cq = w->cq,
		.srq = w->request == REQ_XRC ? NULL : w->srq,
		.cap = cap,
		.qp_type = w->request == REQ_DATAGRAM ? IBV_QPT_UD : w->request == REQ_XRC ? IBV_QPT_XRC_SEND : IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};

	if (extended) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		/* The flags of these operations are numbered as their opcodes are. */
		for (int i = 0; i < BATCH; i++)
			attr.send_ops_flags |= 1 << opcode(kind_at(w->request, i));
	}
	return ibv_create_qp_ex(pd->context, &attr);
}

/* The fields that never change are set once, and those that no provider reads never. */
SPECIALISED uint64_t recvs(const struct work *w, uint64_t id, uint64_t end, int batch, bool shared)
{
	struct ibv_recv_wr wr[BATCH], *bad;
	struct ibv_sge sge[BATCH];

	for (int i = 0; i < batch; i++) {
		wr[i].next = i + 1 < batch ? &wr[i + 1] : NULL;
		wr[i].sg_list = &sge[i];
		wr[i].num_sge = 1;
	}
	do {
		for (int i = 0; i < batch; i++, id++) {
			wr[i].wr_id = id;
			sge[i] = w->inbox[id % SLOTS];
		}
		if (shared ? ibv_post_srq_recv(w->srq, wr, &bad) : ibv_post_recv(w->qps[0], wr, &bad))
			return FAILED;
	} while (id < end);
	return 0;
}

SPECIALISED void fill(struct ibv_send_wr *wr, struct ibv_sge *sge, const struct work *w, enum request r, uint64_t id)
{
	const struct remote *remote = &w->remote[id % SLOTS];

	wr->wr_id = id;
	for (int i = 0; i < pieces(r); i++)
		sge[i] = w->local[id % SLOTS + i];
	if (r == REQ_SEND_IMM || r == REQ_WRITE_IMM)
		wr->imm_data = htobe32(id);
	if (r == REQ_WRITE || r == REQ_WRITE_IMM || r == REQ_READ || r == REQ_SCATTERED) {
		wr->wr.rdma.remote_addr = remote->addr;
		wr->wr.rdma.rkey = remote->rkey;
	} else if (r == REQ_ATOMIC) {
		wr->wr.atomic.remote_addr = remote->addr;
		wr->wr.atomic.rkey = remote->rkey;
		wr->wr.atomic.compare_add = id / SLOTS;
		wr->wr.atomic.swap = id / SLOTS + 1;
	} else if (r == REQ_DATAGRAM) {
		wr->wr.ud.ah = w->ah;
		wr->wr.ud.remote_qpn = w->qpn;
		wr->wr.ud.remote_qkey = w->qkey;
	} else if (r == REQ_XRC) {
		wr->qp_type.xrc.remote_srqn = w->qpn;
	}
}

SPECIALISED unsigned flags(enum request r, bool last)
{
	return (last ? IBV_SEND_SIGNALED : 0) | (r == REQ_INLINE ? IBV_SEND_INLINE : 0);
}

SPECIALISED uint64_t sends(const struct work *w, uint64_t id, uint64_t end, int batch, enum request r, bool efa)
{
	struct ibv_send_wr wr[BATCH], *bad;
	struct ibv_sge sge[BATCH * MAX_PIECES];

#pragma GCC unroll 4
	for (int i = 0; i < batch; i++) {
		wr[i].next = i + 1 < batch ? &wr[i + 1] : NULL;
		wr[i].sg_list = &sge[i * pieces(r)];
		wr[i].num_sge = pieces(r);
		wr[i].opcode = opcode(kind_at(r, i));
		wr[i].send_flags = flags(r, efa || i + 1 == batch);
	}
	do {
		struct ibv_qp *qp = w->qps[qp_of(w, r, id)];

#pragma GCC unroll 16
		for (int i = 0; i < batch; i++)
			fill(&wr[i], &sge[i * pieces(r)], w, kind_at(r, i), id++);
		if (ibv_post_send(qp, wr, &bad))
			return FAILED;
	} while (id < end);
	return 0;
}

SPECIALISED void configure(const struct work *w, const struct ibv_sge *local, bool signs)
{
	static const struct go_sig_t10dif dif = {.flags = 1};
	static const struct go_sig_block_domain wire = {GO_SIG_T10DIF, &dif};
	static const struct go_sig_block_attr signature = {.wire = &wire, .check_mask = 0xff};
	struct go_qp_ex *dv = w->vendor;

	dv->wr_mkey_configure(dv, w->key, 2 + signs, &(struct go_mkey_conf_attr){0});
	dv->wr_set_mkey_access_flags(dv, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	dv->wr_set_mkey_layout_list(dv, MAX_PIECES, local);
	if (signs)
		dv->wr_set_mkey_sig_block(dv, &signature);
}

SPECIALISED void build(struct ibv_qp_ex *qp, const struct work *w, enum request r, uint64_t id, bool last, bool efa)
{
	const struct remote *remote = &w->remote[id % SLOTS];
	const struct ibv_sge *local = &w->local[id % SLOTS];

	qp->wr_id = id;
	qp->wr_flags = last || efa ? IBV_SEND_SIGNALED : 0;
	if (r >= REQ_KEY) {
		qp->wr_flags |= IBV_SEND_INLINE;
		configure(w, local, r == REQ_SIGNED_KEY);
		return;
	}
	switch (opcode(r)) {
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htobe32(id));
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, remote->rkey, remote->addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, remote->rkey, remote->addr, htobe32(id));
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, remote->rkey, remote->addr);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, remote->rkey, remote->addr, id / SLOTS, id / SLOTS + 1);
		break;
	default:
		ibv_wr_send(qp);
	}
	if (r == REQ_DATAGRAM || efa)
		ibv_wr_set_ud_addr(qp, w->ah, w->qpn, w->qkey);
	if (r == REQ_XRC)
		ibv_wr_set_xrc_srqn(qp, w->qpn);
	if (r == REQ_DC)
		((struct go_qp_ex *)w->vendor)->wr_set_dc_addr(w->vendor, w->ah, w->qpn, ACCESS_KEY);
	if (r == REQ_INLINE) {
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)local->addr, local->length);
	} else if (pieces(r) == 1) {
		ibv_wr_set_sge(qp, local->lkey, local->addr, local->length);
	} else {
		struct ibv_sge sge[MAX_PIECES];

		for (int i = 0; i < pieces(r); i++)
			sge[i] = local[i];
		ibv_wr_set_sge_list(qp, pieces(r), sge);
	}
}

SPECIALISED uint64_t sends_ex(const struct work *w, uint64_t id, uint64_t end, int batch, enum request r, bool efa)
{
	do {
		struct ibv_qp_ex *qp = w->qps_ex[qp_of(w, r, id)];

		ibv_wr_start(qp);
#pragma GCC unroll 4
		for (int i = 0; i < batch; i++)
			build(qp, w, kind_at(r, i), id++, i + 1 == batch, efa);
		if (ibv_wr_complete(qp))
			return FAILED;
	} while (id < end);
	return 0;
}

SPECIALISED uint64_t polls(const struct work *w, int n, int batch, enum detail detail)
{
	struct ibv_cq *cq = w->cq;
	struct ibv_wc wc[BATCH];
	uint64_t sum = 0;

	for (; n > 0; n -= batch) {
		if (ibv_poll_cq(cq, batch, wc) != batch)
			return FAILED;
		for (int i = 0; i < batch; i++) {
			if (wc[i].status != IBV_WC_SUCCESS)
				return FAILED;
			sum += wc[i].wr_id;
			if (!(wc[i].opcode & IBV_WC_RECV))
				continue;
			sum += wc[i].byte_len;
			if (detail == DETAIL_IMM && wc[i].wc_flags & IBV_WC_WITH_IMM)
				sum += be32toh(wc[i].imm_data);
			if (detail == DETAIL_SOURCE)
				sum += wc[i].src_qp;
		}
	}
	return sum;
}

SPECIALISED uint64_t polls_ex(const struct work *w, int n, int batch, enum detail detail)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)w->cq;
	struct ibv_poll_cq_attr attr = {0};
	uint64_t sum = 0;

	for (; n > 0; n -= batch) {
		for (int i = 0; i < batch; i++) {
			if ((i ? ibv_next_poll(cq) : ibv_start_poll(cq, &attr)) || cq->status != IBV_WC_SUCCESS)
				return FAILED;
			sum += cq->wr_id;
			if (!(ibv_wc_read_opcode(cq) & IBV_WC_RECV))
				continue;
			sum += ibv_wc_read_byte_len(cq);
			if (detail == DETAIL_IMM && ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM)
				sum += be32toh(ibv_wc_read_imm_data(cq));
			if (detail == DETAIL_SOURCE)
				sum += ibv_wc_read_src_qp(cq);
		}
		ibv_end_poll(cq);
	}
	return sum;
}

/* These return CALL(value), for a constant that equals w's field. */
#define REQUEST_CASE(name) \
	case REQ_##name: \
		return CALL(REQ_##name);
#define BY_REQUEST \
	switch (w->request) { REQUESTS(REQUEST_CASE) } \
	__builtin_unreachable()
#define BY_DETAIL \
	return w->detail == DETAIL_IMM ? CALL(DETAIL_IMM) : w->detail == DETAIL_SOURCE ? CALL(DETAIL_SOURCE) : CALL(DETAIL_NONE)
#define BY_QUEUE return w->srq ? CALL(true) : CALL(false)

#define CALL(shared) recvs(w, id, 0, 1, shared)
int one_recv(const struct work *w, uint64_t id) { BY_QUEUE; }
#undef CALL

#define CALL(shared) recvs(w, id, 0, BATCH, shared)
int one_recv_batch(const struct work *w, uint64_t id) { BY_QUEUE; }
#undef CALL

#define CALL(r) sends(w, id, 0, 1, r, false)
int one_send(const struct work *w, uint64_t id) { BY_REQUEST; }
#undef CALL

#define CALL(r) sends(w, id, 0, BATCH, r, false)
int one_send_batch(const struct work *w, uint64_t id) { BY_REQUEST; }
#undef CALL

#define CALL(shared) (batch == 1 ? recvs(w, 0, end, 1, shared) : recvs(w, 0, end, BATCH, shared))
uint64_t loop_recv(const struct work *w, uint64_t end, int batch) { BY_QUEUE; }
#undef CALL

#define CALL(r) (batch == 1 ? sends(w, id, end, 1, r, false) : sends(w, id, end, BATCH, r, false))
uint64_t loop_send(const struct work *w, uint64_t id, uint64_t end, int batch) { BY_REQUEST; }
#undef CALL

#define CALL(r) (batch == 1 ? sends_ex(w, id, end, 1, r, false) : sends_ex(w, id, end, BATCH, r, false))
uint64_t loop_send_ex(const struct work *w, uint64_t id, uint64_t end, int batch) { BY_REQUEST; }
#undef CALL

#define CALL(r) (batch == 1 ? sends_ex(w, id, end, 1, r, true) : sends_ex(w, id, end, BATCH, r, true))
uint64_t loop_send_efa(const struct work *w, uint64_t id, uint64_t end, int batch)
{
	switch (w->request) {
		REQUEST_CASE(SEND) REQUEST_CASE(SEND_IMM) REQUEST_CASE(WRITE) REQUEST_CASE(WRITE_IMM)
		REQUEST_CASE(READ) REQUEST_CASE(INLINE) REQUEST_CASE(GATHER)
	case REQ_DATAGRAM:
		return batch == 1 ? sends(w, id, end, 1, REQ_DATAGRAM, true) : sends(w, id, end, BATCH, REQ_DATAGRAM, true);
	default:
		return FAILED;
	}
}
#undef CALL

#define CALL(detail) (batch == 1 ? polls(w, n, 1, detail) : polls(w, n, BATCH, detail))
uint64_t loop_poll(const struct work *w, int n, int batch) { BY_DETAIL; }
#undef CALL

#define CALL(detail) (batch == 1 ? polls_ex(w, n, 1, detail) : polls_ex(w, n, BATCH, detail))
uint64_t loop_poll_ex(const struct work *w, int n, int batch) { BY_DETAIL; }
#undef CALL

uint64_t loop_empty(const struct work *w, int n)
{
	struct ibv_cq *cq = w->cq;
	struct ibv_wc wc;

	for (int i = 0; i < n; i++)
		if (ibv_poll_cq(cq, 1, &wc))
			return FAILED;
	return 0;
}

uint64_t loop_empty_ex(const struct work *w, int n)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)w->cq;
	struct ibv_poll_cq_attr attr = {0};

	for (int i = 0; i < n; i++)
		if (ibv_start_poll(cq, &attr) != ENOENT)
			return FAILED;
	return 0;
}
