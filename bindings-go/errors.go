package plait

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"plait.dev/plait/internal/capi"
)

// A Kind is a class of failures, and the same in all of plait's languages. Later versions may add kinds.
type Kind int32

// The kinds. [errors.Is] also matches each with the standard error that is named here.
const (
	// ErrInvalidInput means that an argument or setting is wrong ([os.ErrInvalid]).
	ErrInvalidInput Kind = capi.InvalidInput
	// ErrCanceled means that the operation was cancelled, or its endpoint was aborted on this side.
	ErrCanceled Kind = capi.Canceled
	// ErrTimedOut means that a deadline or the handshake's time limit passed ([os.ErrDeadlineExceeded]).
	ErrTimedOut Kind = capi.TimedOut
	// ErrTruncated means that the message is longer than the buffer, which holds its first part.
	ErrTruncated Kind = capi.Truncated
	// ErrClosed means that one side closed gracefully. If that was this side, it is [net.ErrClosed] too.
	ErrClosed Kind = capi.Closed
	// ErrPeerLost means that the peer died or aborted, or its host is silent ([syscall.ECONNRESET]).
	ErrPeerLost Kind = capi.PeerLost
	// ErrUnreachable means that nothing listens there, or no transport reaches it ([syscall.ECONNREFUSED]).
	ErrUnreachable Kind = capi.Unreachable
	// ErrRejected means that the peer rejected the connection, declined the message or failed the call.
	ErrRejected Kind = capi.Rejected
	// ErrAccessDenied means that one side refused the other's secret or certificate, or its lack of
	// encryption; or that a region is gone, or does not allow the operation ([os.ErrPermission]).
	ErrAccessDenied Kind = capi.AccessDenied
	// ErrProtocol means that the peer broke the wire protocol, or shares no version of it.
	ErrProtocol Kind = capi.Protocol
	// ErrLimit means that a limit of plait or of the operating system was reached.
	ErrLimit Kind = capi.Limit
	// ErrAddressInUse means that another listener has the address ([syscall.EADDRINUSE]).
	ErrAddressInUse Kind = capi.AddressInUse
	// ErrCallback means that a function of the program's failed. This package has no such callbacks yet.
	ErrCallback Kind = capi.Callback
	// ErrForked means that the handle was inherited through fork, and belongs to the parent process.
	ErrForked Kind = capi.Forked
	// ErrUnsupported means that this version of plait cannot do it ([errors.ErrUnsupported]).
	ErrUnsupported Kind = capi.Unsupported
	// ErrSystem is any other failure of the operating system, or a bug in plait.
	ErrSystem Kind = capi.System
)

var standardErrors = map[Kind]error{
	ErrInvalidInput: os.ErrInvalid,
	ErrTimedOut:     os.ErrDeadlineExceeded,
	ErrPeerLost:     syscall.ECONNRESET,
	ErrUnreachable:  syscall.ECONNREFUSED,
	ErrAccessDenied: os.ErrPermission,
	ErrAddressInUse: syscall.EADDRINUSE,
	ErrUnsupported:  errors.ErrUnsupported,
}

// Error gives the kind in a word or two, such as "peer lost".
func (k Kind) Error() string {
	return capi.StatusName(capi.Status(k))
}

// Unwrap gives the standard error of this kind, or nil.
func (k Kind) Unwrap() error {
	return standardErrors[k]
}

// An Error is a failure and its cause. One that a context caused also wraps the context's error, and its
// cause unless that is another of plait's: an error is of one kind only.
type Error struct {
	Kind    Kind
	Message string
	causes  []error
}

// Error gives the message.
func (e *Error) Error() string {
	return "plait: " + e.Message
}

// Unwrap gives the kind, and any other errors behind it.
func (e *Error) Unwrap() []error {
	return append([]error{e.Kind}, e.causes...)
}

// Timeout tells whether the kind is [ErrTimedOut], for [os.IsTimeout] and [net.OpError].
func (e *Error) Timeout() bool {
	return e.Kind == ErrTimedOut
}

func newError(kind Kind, format string, values ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, values...)}
}

func wrapError(kind Kind, cause error) error {
	return &Error{Kind: kind, Message: cause.Error(), causes: []error{cause}}
}

func errorOf(why *capi.Failure) error {
	if why == nil {
		return nil
	}
	return &Error{Kind: Kind(why.Status), Message: why.Message}
}

// closedHere is the error for what this side has closed.
func closedHere(what string) error {
	return &Error{Kind: ErrClosed, Message: "the " + what + " was closed", causes: []error{net.ErrClosed}}
}

// interruption is the error of an operation that ctx has ended.
func interruption(ctx context.Context) error {
	err := &Error{Kind: ErrCanceled, Message: ctx.Err().Error(), causes: []error{ctx.Err()}}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err.Kind = ErrTimedOut
	}
	if cause := context.Cause(ctx); cause != nil && cause != ctx.Err() {
		err.Message += ": " + cause.Error()
		if !errors.As(cause, new(Kind)) {
			err.causes = append(err.causes, cause)
		}
	}
	return err
}

// blame gives the error of an operation that was cancelled for ctx, which may have come too late.
func blame(ctx context.Context, err error) error {
	if errors.Is(err, ErrCanceled) {
		return interruption(ctx)
	}
	return err
}
