// A correct verbs program, except for the one mistake that its argument names.
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/mman.h>

enum { DEPTH = 4, PAGE = 4096, BYTES = 4 * PAGE };

static const char *mistake;
static bool make(const char *name) { return !strcmp(mistake, name); }

static void move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state, .port_num = 1}, IBV_QP_STATE | mask);
}

static void post(struct ibv_qp *qp, struct ibv_sge sge, int count, unsigned flags)
{
	struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags}, *refused;
	while (count--)
		ibv_post_send(qp, &wr, &refused);
}

static void lend(struct ibv_qp *qp, struct ibv_sge sge, int count)
{
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *refused;
	while (count--)
		ibv_post_recv(qp, &wr, &refused);
}

static void misuse_requests(struct ibv_qp *qp, struct ibv_sge frame)
{
	struct ibv_pd *other = ibv_alloc_pd(qp->context);
	struct ibv_mr *foreign = ibv_reg_mr_iova2(other, (void *)frame.addr, PAGE, frame.addr, 0);
	if (make("foreign lkey"))
		post(qp, (struct ibv_sge){frame.addr, 60, foreign->lkey}, 1, 0);
	ibv_dereg_mr(foreign);
	ibv_dealloc_pd(other);
	if (make("lkey"))
		post(qp, (struct ibv_sge){frame.addr, 60, frame.lkey + 1}, 1, 0);
	if (make("past the end"))
		post(qp, (struct ibv_sge){frame.addr + BYTES - 59, 60, frame.lkey}, 1, 0);
	if (make("before the start"))
		post(qp, (struct ibv_sge){frame.addr - 1, 60, frame.lkey}, 1, 0);
	if (make("checksum offload"))
		post(qp, frame, 1, IBV_SEND_IP_CSUM);
	if (make("inline"))
		post(qp, frame, 1, IBV_SEND_INLINE);
	if (make("unsignalled"))
		post(qp, frame, DEPTH + 1, 0);
	if (make("flush")) {
		move(qp, IBV_QPS_ERR, 0);
		post(qp, frame, DEPTH, 0);
	}
	if (make("read-only") || make("many receives"))
		lend(qp, frame, DEPTH + 1);
}

int main(int argc, char **argv)
{
	mistake = argv[1];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned access = make("read-only") ? 0 : IBV_ACCESS_LOCAL_WRITE | (make("remote access") ? IBV_ACCESS_REMOTE_READ : 0);
	struct ibv_mr *mr = ibv_reg_mr_iova2(pd, memory, BYTES, (uintptr_t)memory, access);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq_ex *extended = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = DEPTH - 1, .channel = channel});
	struct ibv_cq *cq = ibv_cq_ex_to_cq(extended);
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RAW_PACKET};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);
	struct ibv_sge frame = {(uintptr_t)memory, 60, mr->lkey};

	if (make("early receive"))
		lend(qp, frame, 1);
	move(qp, IBV_QPS_INIT, make("missing mask") ? 0 : IBV_QP_PORT);
	if (!make("state order"))
		move(qp, IBV_QPS_RTR, make("extra mask") ? IBV_QP_PATH_MTU : 0);
	if (!make("early send"))
		move(qp, IBV_QPS_RTS, 0);
	misuse_requests(qp, frame);

	// Fill the queue, and wait until the device has finished with it.
	void *user;
	ibv_req_notify_cq(cq, 0);
	post(qp, frame, DEPTH - 1, 0);
	post(qp, frame, 1, IBV_SEND_SIGNALED);
	ibv_get_cq_event(channel, &cq, &user);
	if (!make("CQ event"))
		ibv_ack_cq_events(cq, 1);
	if (make("unpolled"))
		post(qp, frame, 1, 0);
	if (make("changed"))
		memory[59]++;
	if (make("unmapped"))
		mprotect(memory, PAGE, PROT_NONE);
	if (make("deregistered"))
		ibv_dereg_mr(mr);
	struct ibv_wc wc;
	if (ibv_poll_cq(cq, 1, &wc) != 1 || wc.status)
		return 1;
	memory[59]++;
	if (ibv_start_poll(extended, &(struct ibv_poll_cq_attr){0}) == 0 || make("end of no poll"))
		ibv_end_poll(extended);

	struct ibv_async_event event; // the test takes the port down
	ibv_get_async_event(context, &event);
	if (!make("device event"))
		ibv_ack_async_event(&event);

	if (make("CQ first"))
		ibv_destroy_cq(cq);
	ibv_destroy_qp(qp);
	if (make("use after destroy"))
		post(qp, frame, 1, 0);
	if (make("channel first"))
		ibv_destroy_comp_channel(channel);
	ibv_destroy_cq(cq);
	ibv_destroy_comp_channel(channel);
	if (make("PD first"))
		ibv_dealloc_pd(pd);
	if (make("unmap first"))
		munmap(memory, BYTES);
	ibv_dereg_mr(mr);
	if (make("device first"))
		ibv_close_device(context);
	ibv_dealloc_pd(pd);
	return make("leak") ? 0 : ibv_close_device(context);
}
