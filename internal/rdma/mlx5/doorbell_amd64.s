#include "textflag.h"

TEXT ·ringDoorbell(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), AX
	MOVL count+8(FP), BX
	MOVQ register+16(FP), CX
	MOVQ word+24(FP), DX
	MOVL BX, (AX)
	SFENCE
	MOVQ DX, (CX)
	SFENCE
	RET

TEXT ·storeRelease(SB), NOSPLIT, $0-12
	MOVQ record+0(FP), AX
	MOVL count+8(FP), BX
	MOVL BX, (AX)
	RET
