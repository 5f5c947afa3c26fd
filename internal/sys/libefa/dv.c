//go:build linux && cgo && (amd64 || arm64) && !nordma

/* Without the header, package ibv/cgo says what to install. */
#if __has_include(<infiniband/verbs.h>)
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>

/* Another copy than the provider's would not know the provider's objects. */
static void *find(const char *name)
{
	void *lib = dlopen("libefa.so.1", RTLD_NOW | RTLD_NOLOAD), *symbol;

	if (!lib)
		return NULL;
	symbol = dlsym(lib, name);
	dlclose(lib); /* libibverbs keeps it */
	return symbol;
}

int go_efa_query(const char *name, uintptr_t object, void *attr, uint32_t size)
{
	int (*query)(void *, void *, uint32_t) = find(name);

	return query ? query((void *)object, attr, size) : EOPNOTSUPP;
}

int go_efa_query_wqs(uintptr_t qp, char *attrs, uint32_t size)
{
	int (*query)(void *, void *, void *, uint32_t) = find("efadv_query_qp_wqs");

	return query ? query((void *)qp, attrs, attrs + size, size) : EOPNOTSUPP;
}

int go_efa_reveals_rings(void)
{
	return find("efadv_query_qp_wqs") && find("efadv_query_cq");
}

int go_efa_create_srd(uintptr_t pd, uintptr_t send_cq, uintptr_t recv_cq, uint64_t context, void *cap, int reads, int writes, void **out)
{
	struct ibv_qp *(*create)(struct ibv_context *, struct ibv_qp_init_attr_ex *, void *, uint32_t) = find("efadv_create_qp_ex");
	struct ibv_qp_init_attr_ex init = {
		.qp_context = (void *)(uintptr_t)context,
		.send_cq = (void *)send_cq,
		.recv_cq = (void *)recv_cq,
		.cap = *(struct ibv_qp_cap *)cap,
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = (void *)pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | (reads ? IBV_QP_EX_WITH_RDMA_READ : 0) |
				  (writes ? IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM : 0),
	};
	uint64_t srd[3] = {0}; /* struct efadv_qp_init_attr, in which SRD is type 0 */

	if (!create)
		return EOPNOTSUPP;
	errno = 0;
	*out = create(init.pd->context, &init, srd, sizeof(srd));
	return *out ? 0 : errno ? errno : EOPNOTSUPP;
}
#endif
