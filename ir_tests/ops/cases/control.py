from ir_tests.ops.cases import case
from nvsync import control


@case("sm_75")
def nanosleep(b, arg):
    control.nanosleep(b, 100)
    control.nanosleep(b, arg.i32)


@case("sm_75")
def trap(b, arg):
    control.trap(b, pred=arg.flag)
    with b.if_then(b.icmp_signed("<", arg.i32, arg.j32)):
        control.trap(b)


@case(block=384, max_registers=168)
def setmaxnreg(b, arg):
    control.setmaxnreg(b, "dec", 24)
    control.setmaxnreg(b, "inc", 240)


@case("sm_90", orders_memory=True)
def griddepcontrol(b, arg):
    control.griddepcontrol(b, "wait")
    control.griddepcontrol(b, "launch_dependents")


@case("sm_100a", orders_memory=True)
def tcgen05_wait(b, arg):
    control.tcgen05_wait(b, "st")
    return control.tcgen05_wait(b, "ld", [arg.i32, arg.f32])
