// A correct verbs program, except for the one mistake that its argument names.
#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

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

// ring announces WQEs behind the provider's back, which would refuse them.
static void ring(struct ibv_qp *qp, int count)
{
	struct mlx5dv_qp queue = {};
	mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &queue}}, MLX5DV_OBJ_QP);
	queue.dbrec[MLX5_SND_DBR] = htobe32(count);
}

// misuse_requests reports whether it did, in which case the card's thread is to end the process.
static bool misuse_requests(struct ibv_qp *qp, struct ibv_sge frame)
{
	if (make("foreign lkey"))
		frame.lkey = ibv_reg_mr(ibv_alloc_pd(qp->context), (void *)frame.addr, PAGE, 0)->lkey;
	else if (make("lkey"))
		frame.lkey++;
	else if (make("past the end"))
		frame.addr += BYTES - 59;
	else if (make("before the start"))
		frame.addr--;
	else if (make("long frame"))
		frame.length = 1515;
	else if (make("short frame"))
		frame.length = 59;
	else if (make("unmapped"))
		mprotect((void *)frame.addr, PAGE, PROT_NONE);
	else if (make("unwritten"))
		return ring(qp, 1), true;
	else if (make("overflow"))
		return ring(qp, DEPTH + 1), true;
	else if (make("flush"))
		return move(qp, IBV_QPS_ERR, 0), post(qp, frame, DEPTH, 0), true;
	else
		return false;
	post(qp, frame, 1, 0);
	return true;
}

int main(int argc, char **argv)
{
	mistake = argv[1];
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, BYTES, make("remote access") ? IBV_ACCESS_REMOTE_READ : 0);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RAW_PACKET};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);
	struct ibv_sge frame = {(uintptr_t)memory, 60, mr->lkey};

	move(qp, IBV_QPS_INIT, make("missing mask") ? 0 : IBV_QP_PORT);
	if (!make("state order"))
		move(qp, IBV_QPS_RTR, 0);
	if (make("early send"))
		ring(qp, 1);
	move(qp, IBV_QPS_RTS, 0);
	if (misuse_requests(qp, frame))
		return sleep(60);

	post(qp, frame, DEPTH - 1, 0);
	if (make("deregistered")) // the test stalls the card
		ibv_dereg_mr(mr);
	if (make("changed")) // the test says when the card has sent them
		getchar(), memory[59]++;
	post(qp, frame, 1, IBV_SEND_SIGNALED);
	if (make("unpolled"))
		return getchar(), ring(qp, DEPTH + 1), sleep(60);
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	memory[59]++;

	if (make("CQ first"))
		ibv_destroy_cq(cq);
	ibv_destroy_qp(qp);
	ibv_destroy_cq(cq);
	if (make("PD first"))
		ibv_dealloc_pd(pd);
	if (make("unmap first"))
		munmap(memory, BYTES);
	ibv_dereg_mr(mr);
	if (make("device first"))
		ibv_close_device(context);
	ibv_dealloc_pd(pd);
	return wc.status || (!make("leak") && ibv_close_device(context));
}
