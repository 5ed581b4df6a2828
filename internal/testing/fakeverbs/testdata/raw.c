// Raw-packet QPs of a vendor other than NVIDIA. Their frames are counted and go
// nowhere, and nothing arrives. Package card has the ones that reach a wire.
#include "fake.h"

int open_raw(struct qp *qp)
{
	static uint32_t next_number = 0x100;
	qp->ibv.qp_num = next_number++;
	return qp->device->raw_qps ? 0 : EOPNOTSUPP;
}

void send_frames(struct qp *qp, struct wait *wait)
{
	while (qp->sends.done < qp->sends.head) {
		struct request *request = request_at(&qp->sends, qp->sends.done);
		if (request->due > now()) {
			wait->until = request->due;
			return;
		}
		if (!take_up_send(qp))
			return;
		count(Frames, 1);
		count(Bytes, request->sge.length);
		finish_send(qp, IBV_WC_SUCCESS);
	}
}

// create_flow refuses IPv6, as the driver of a ConnectX-3 does.
struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	const struct ibv_flow_spec *network = (void *)((char *)(attr + 1) + sizeof(struct ibv_flow_spec_eth));
	if (network->hdr.type != IBV_FLOW_SPEC_IPV4)
		return REFUSE(EINVAL);
	count(Flows, 1);
	count(Open, 1);
	return calloc(1, sizeof(struct ibv_flow));
}

int destroy_flow(struct ibv_flow *flow)
{
	count(Open, -1);
	free(flow);
	return 0;
}
