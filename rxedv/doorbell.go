package rxedv

// ringSend hands the kernel the new send WQEs, and has it look at them. They are
// the kernel's even if the command fails. Receives need no doorbell: the kernel
// looks at their ring when a packet comes.
func (qp *queuePair) ringSend() error {
	qp.sq.publish()
	return qp.doorbell.Send()
}

// Arm asks for one event.
func (cq *completionQueue) Arm(solicitedOnly bool) error {
	if solicitedOnly {
		return cq.armSolicited.Send()
	}
	return cq.armAny.Send()
}

// Notified has nothing to do, for the kernel counts no events.
func (*completionQueue) Notified() {}
