package plait

import (
	"net/netip"
	"strings"

	"plait.dev/plait/internal/capi"
)

// A Path is the way to a peer.
type Path struct {
	_ struct{}

	// Transport is "self", "shm", "rc", "ud" or "tcp".
	Transport string
	// LocalAddr and PeerAddr are valid if the connection was made over TCP, even if it then moved on.
	LocalAddr, PeerAddr netip.AddrPort
	// Devices are this side's RDMA ports, if any. The first carries the messages, and the others share large ones.
	Devices []string
	// PassedOver has the reason for each faster way that is not used, such as "shm" or "direct copy".
	PassedOver map[string]string
	// DirectCopy tells that large messages can be copied straight from buffer to buffer.
	DirectCopy bool
	// Authenticated tells that the peer has proved that it has the secret, or a certificate that this side trusts.
	Authenticated bool
	// Encrypted tells that messages go through TLS. Those that stay in this host's memory never do.
	Encrypted bool
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func pathOf(raw capi.Path) Path {
	reasons := map[string]string{}
	for _, line := range lines(raw.PassedOver) {
		way, reason, _ := strings.Cut(line, ": ")
		reasons[way] = reason
	}
	return Path{
		Transport:     raw.Transport,
		LocalAddr:     parseAddr(raw.LocalAddress),
		PeerAddr:      parseAddr(raw.PeerAddress),
		Devices:       lines(raw.Devices),
		PassedOver:    reasons,
		DirectCopy:    raw.DirectCopy,
		Authenticated: raw.Authenticated,
		Encrypted:     raw.Encrypted,
	}
}

// Path gives the transport that the endpoint took, and why others were passed over. It fails as
// [ErrClosed] before the connection is made, which Flush waits for, and after it is closed.
func (e *Endpoint) Path() (Path, error) {
	var path capi.Path
	err := e.worker.gate.use(&e.handle, func(connection capi.Handle) (why *capi.Failure) {
		path, why = capi.ConnectionPath(connection)
		return why
	})
	return pathOf(path), err
}
