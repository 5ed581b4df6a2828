package ibv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var abiConstants = map[string]uintptr{
	"ACCESS_LOCAL_WRITE": accessLocalWrite, "ACCESS_RELAXED_ORDERING": accessRelaxedOrdering,
	"QPT_RC": qptRC, "QPT_RAW_PACKET": qptRawPacket,
	"QPS_INIT": qpsInit, "QPS_RTR": qpsRTR, "QPS_RTS": qpsRTS, "QPS_ERR": qpsErr,
	"QP_STATE": qpState, "QP_ACCESS_FLAGS": qpAccessFlags, "QP_PKEY_INDEX": qpPkeyIndex, "QP_PORT": qpPort,
	"QP_AV": qpAV, "QP_PATH_MTU": qpPathMTU, "QP_TIMEOUT": qpTimeout, "QP_RETRY_CNT": qpRetryCnt,
	"QP_RNR_RETRY": qpRNRRetry, "QP_RQ_PSN": qpRQPSN, "QP_MAX_QP_RD_ATOMIC": qpMaxQPRdAtomic,
	"QP_MIN_RNR_TIMER": qpMinRNRTimer, "QP_SQ_PSN": qpSQPSN, "QP_MAX_DEST_RD_ATOMIC": qpMaxDestRdAtomic,
	"QP_DEST_QPN": qpDestQPN,
	"WR_SEND":     wrSend, "SEND_SIGNALED": sendSignaled, "SEND_INLINE": sendInline, "WC_RECV": wcRecv,
	"WC_IP_CSUM_OK": wcIPCsumOK, "TRANSPORT_IB": transportIB,
	"WC_EX_WITH_BYTE_LEN": wcExWithByteLen, "WC_EX_WITH_COMPLETION_TIMESTAMP": wcExWithCompletionTimestamp,
	"VALUES_MASK_RAW_CLOCK": valuesMaskRawClock, "LINK_LAYER_ETHERNET": linkLayerEthernet,
	"QPF_GRH_REQUIRED": qpfGRHRequired, "MTU_256": mtu256, "MTU_4096": mtu4096, "PORT_ACTIVE": uintptr(PortActive),
	"FLOW_SPEC_ETH": flowSpecEth, "FLOW_SPEC_IPV4": flowSpecIPv4, "FLOW_SPEC_IPV6": flowSpecIPv6,
	"FLOW_SPEC_UDP": flowSpecUDP, "FLOW_ATTR_NORMAL": 0,
	"GID_TYPE_IB": uintptr(GIDInfiniBand), "GID_TYPE_ROCE_V1": uintptr(GIDRoCEv1), "GID_TYPE_ROCE_V2": uintptr(GIDRoCEv2),
	"EVENT_CQ_ERR": eventCQError, "EVENT_QP_FATAL": eventQPFatal,
	"EVENT_QP_REQ_ERR": eventQPRequestError, "EVENT_QP_ACCESS_ERR": eventQPAccessError,
	"EVENT_DEVICE_FATAL": eventDeviceFatal, "EVENT_PORT_ACTIVE": uintptr(EventPortActive),
	"EVENT_PORT_ERR": uintptr(EventPortDown), "EVENT_LID_CHANGE": eventLIDChange, "EVENT_PKEY_CHANGE": eventPkeyChange,
	"EVENT_SM_CHANGE": eventSMChange, "EVENT_CLIENT_REREGISTER": eventClientReregister, "EVENT_GID_CHANGE": eventGIDChange,
	"WC_SUCCESS": uintptr(StatusSuccess), "WC_LOC_LEN_ERR": uintptr(StatusLocalLength),
	"WC_LOC_PROT_ERR": uintptr(StatusLocalProtection), "WC_WR_FLUSH_ERR": uintptr(StatusFlushed),
	"WC_REM_INV_REQ_ERR": uintptr(StatusRemoteInvalidRequest), "WC_RETRY_EXC_ERR": uintptr(StatusRetriesExceeded),
	"WC_RNR_RETRY_EXC_ERR": uintptr(StatusRNRRetriesExceeded),
	"WC_LOC_QP_OP_ERR":     statusLocalQPOperation, "WC_REM_OP_ERR": statusRemoteOperation,
	"WC_FATAL_ERR": statusFatal, "WC_GENERAL_ERR": statusGeneral,
}

var abiExtensions = map[string]extension{
	"sz": extSize, "ibv_create_flow": extCreateFlow, "ibv_destroy_flow": extDestroyFlow,
	"query_device_ex": extQueryDeviceEx, "create_cq_ex": extCreateCQEx, "query_rt_values": extQueryRTValues,
	"modify_qp_rate_limit": extModifyQPRateLimit, "query_port": extQueryPort,
}

// abiStructs gives each struct's Go twin, and how C's size relates to Go's: a
// struct that the library allocates or is told the size of may be longer in C.
var abiStructs = []struct {
	name, sizeRelation string
	twin               reflect.Type
}{
	{"device", "==", reflect.TypeFor[cDevice]()},
	{"context", "==", reflect.TypeFor[cContext]()},
	{"device_attr", "==", reflect.TypeOf(cDeviceAttrEx{}.origAttr)},
	{"device_attr_ex", ">=", reflect.TypeFor[cDeviceAttrEx]()},
	{"port_attr", ">=", reflect.TypeFor[cPortAttr]()},
	{"gid_entry", "==", reflect.TypeFor[cGIDEntry]()},
	{"async_event", "==", reflect.TypeFor[cAsyncEvent]()},
	{"values_ex", "==", reflect.TypeFor[cValuesEx]()},
	{"mr", "==", reflect.TypeFor[cMR]()},
	{"comp_channel", "==", reflect.TypeFor[cCompChannel]()},
	{"cq_init_attr_ex", "==", reflect.TypeFor[cCQInitAttrEx]()},
	{"cq_ex", ">=", reflect.TypeFor[cCQEx]()},
	{"poll_cq_attr", "==", reflect.TypeOf(CQ{}.pollAttr)},
	{"qp_init_attr", "==", reflect.TypeFor[cQPInitAttr]()},
	{"qp", ">=", reflect.TypeFor[cQP]()},
	{"qp_attr", "==", reflect.TypeFor[cQPAttr]()},
	{"qp_rate_limit_attr", "==", reflect.TypeFor[cQPRateLimitAttr]()},
	{"sge", "==", reflect.TypeFor[cSGE]()},
	{"send_wr", "==", reflect.TypeFor[SendRequest]()},
	{"recv_wr", "+ sizeof(struct ibv_sge) ==", reflect.TypeFor[RecvRequest]()},
	{"wc", "==", reflect.TypeFor[Completion]()},
	{"flow_attr", "==", reflect.TypeFor[cFlowAttr]()},
	{"flow_spec_eth", "==", reflect.TypeFor[cFlowSpec[cEthFilter]]()},
	{"flow_spec_ipv4", "==", reflect.TypeFor[cFlowSpec[cIPv4Filter]]()},
	{"flow_spec_ipv6", "==", reflect.TypeFor[cFlowSpec[cIPv6Filter]]()},
	{"flow_spec_tcp_udp", "==", reflect.TypeFor[cFlowSpec[cUDPFilter]]()},
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

var irregularNames = map[string]string{
	"readWCFlags": "read_wc_flags", "kind": "type", "ID": "wr_id", "Bytes": "byte_len",
	"maxQPWR": "max_qp_wr", "destQPNum": "dest_qp_num", "minRNRTimer": "min_rnr_timer",
}

func cName(field string) string {
	if name, ok := irregularNames[field]; ok {
		return name
	}
	return strings.ToLower(wordStart.ReplaceAllString(field, "${1}_$2"))
}

// fieldClaims states the offset and size of each named field, nested ones too.
func fieldClaims(cType, path string, base uintptr, twin reflect.Type) (claims []string) {
	if twin.Kind() != reflect.Struct {
		return nil
	}
	for field := range twin.Fields() {
		if field.Name == "_" || field.Name == "sge" || field.Name == "second" {
			continue
		}
		member := path + cName(field.Name)
		claims = append(claims,
			fmt.Sprintf("offsetof(%s, %s) == %d", cType, member, base+field.Offset),
			fmt.Sprintf("sizeof(((%s *)0)->%s) == %d", cType, member, field.Type.Size()))
		claims = append(claims, fieldClaims(cType, member+".", base+field.Offset, field.Type)...)
	}
	return claims
}

func TestABI(t *testing.T) {
	gcc := testenv.Program(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
		testenv.Missing(t, "infiniband/verbs.h (package libibverbs-dev)")
	}
	claims := []string{
		// The SGE of a send lies where only RDMA, atomic and datagram requests look.
		fmt.Sprintf("offsetof(struct ibv_send_wr, wr) <= %d", unsafe.Offsetof(SendRequest{}.sge)),
		fmt.Sprintf("offsetof(struct ibv_send_wr, qp_type) >= %d", unsafe.Offsetof(SendRequest{}.second)+unsafe.Sizeof(cSGE{})),
		"offsetof(struct ibv_send_wr, next) == offsetof(struct ibv_recv_wr, next)",
	}
	for name, value := range abiConstants {
		claims = append(claims, fmt.Sprintf("IBV_%s == %d", name, value))
	}
	for name, distance := range abiExtensions {
		claims = append(claims, fmt.Sprintf("offsetof(struct verbs_context, context) - offsetof(struct verbs_context, %s) == %d",
			name, distance))
	}
	for _, s := range abiStructs {
		cType := "struct ibv_" + s.name
		claims = append(claims, fmt.Sprintf("sizeof(%s) %s %d", cType, s.sizeRelation, s.twin.Size()))
		claims = append(claims, fieldClaims(cType, "", 0, s.twin)...)
	}
	var program strings.Builder
	program.WriteString("#include <stddef.h>\n#include <infiniband/verbs.h>\n")
	for _, claim := range claims {
		fmt.Fprintf(&program, "_Static_assert(%s, %q);\n", claim, claim)
	}
	source := filepath.Join(t.TempDir(), "abi.c")
	testenv.Must(t, os.WriteFile(source, []byte(program.String()), 0o600))
	if output, err := exec.Command(gcc, "-fsyntax-only", "-fno-diagnostics-show-caret", source).CombinedOutput(); err != nil {
		t.Fatalf("Go and verbs.h disagree:\n%s", output)
	}
}
