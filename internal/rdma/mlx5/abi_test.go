package mlx5

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The layouts of entries are held against the provider itself, in the other tests.
func TestABI(t *testing.T) {
	gcc := testenv.Program(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/infiniband/mlx5dv.h"); err != nil {
		testenv.Missing(t, "infiniband/mlx5dv.h (package libibverbs-dev)")
	}
	var (
		qp     cQP
		cq     cCQ
		object cObject
		wc     cCompletion
	)
	program := "#include <stddef.h>\n#include <infiniband/mlx5dv.h>\n#define AT(type, field) offsetof(struct type, field)\n"
	for expression, value := range map[string]uintptr{
		"MLX5DV_OBJ_QP": objectQP, "MLX5DV_OBJ_CQ": objectCQ, "MLX5_CQ_DOORBELL": armRegister,
		"MLX5_RCV_DBR": recordReceive, "MLX5_SND_DBR": recordSend,
		"MLX5_INLINE_SCATTER_32": cqeScatter32, "MLX5_INLINE_SCATTER_64": cqeScatter64, "MLX5_CQE_L3_HDR_TYPE_IPV6": headerIPv6,
		"MLX5_SEND_WQE_BB": unsafe.Sizeof(sendWQE{}), "sizeof(struct mlx5_cqe64)": unsafe.Sizeof(cqe{}),
		"AT(mlx5dv_qp, sq)": unsafe.Offsetof(qp.sq), "AT(mlx5dv_qp, rq.stride)": unsafe.Offsetof(qp.rq) + unsafe.Offsetof(qp.rq.stride),
		"AT(mlx5dv_qp, bf.size)":   unsafe.Offsetof(qp.bf) + unsafe.Offsetof(qp.bf.size),
		"AT(mlx5dv_qp, comp_mask)": unsafe.Offsetof(qp.compMask),
		"AT(mlx5dv_cq, dbrec)":     unsafe.Offsetof(cq.dbrec),
		"AT(mlx5dv_cq, cqe_size)":  unsafe.Offsetof(cq.cqeSize), "AT(mlx5dv_cq, cq_uar)": unsafe.Offsetof(cq.cqUAR),
		"AT(mlx5dv_cq, cqn)": unsafe.Offsetof(cq.cqn), "sizeof(struct mlx5dv_cq)": unsafe.Sizeof(cq),
		"AT(mlx5dv_obj, cq)":  unsafe.Offsetof(object.cq),
		"AT(ibv_qp, send_cq)": unsafe.Offsetof(cVerbsQP{}.sendCQ), "AT(ibv_qp, recv_cq)": unsafe.Offsetof(cVerbsQP{}.recvCQ),
		"AT(ibv_cq, channel)": unsafe.Offsetof(cVerbsCQ{}.channel), "AT(ibv_comp_channel, fd)": unsafe.Offsetof(cVerbsChannel{}.fd),
		"AT(ibv_wc, wc_flags)": unsafe.Offsetof(wc.wcFlags), "sizeof(struct ibv_wc)": unsafe.Sizeof(wc),
		"(sizeof(struct ibv_wc))": unsafe.Sizeof(ibv.Completion{}),
	} {
		program += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	compile := exec.Command(gcc, "-fsyntax-only", "-xc", "-")
	compile.Stdin = strings.NewReader(program)
	testenv.Run(t, compile).Expect(0)
}
