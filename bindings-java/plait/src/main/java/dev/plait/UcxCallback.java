package dev.plait;

import dev.plait.ucp.UcpRequest;

/**
 * Hears how an operation ended, exactly once. Override what you need.
 *
 * <p>It runs in the call that started the operation if that is done at once, and otherwise in a
 * thread that makes progress. The callbacks of one worker run one at a time. They may use or close
 * anything, and what they throw comes out of the call that ran them.
 */
public class UcxCallback {
    /** Makes one that ignores success, and throws on failure. */
    public UcxCallback() {}

    /** Runs if the operation succeeded. */
    public void onSuccess(UcpRequest request) {}

    /** Runs if it failed. Unless it is overridden, it calls {@link #onError}. */
    public void onFailure(UcpRequest request) {
        try {
            onError(request.getStatus(), request.getError().getMessage());
        } catch (Unhandled e) {
            // Some kinds share a status, so only the request knows which this is.
            throw e.getStatus() == request.getStatus()
                    ? new UcxException(request.getError().getKind(), e.getMessage())
                    : e;
        }
    }

    /** Runs if it failed. Unless it is overridden, it throws a {@link UcxException}. */
    public void onError(int ucsStatus, String errorMsg) {
        throw new Unhandled(errorMsg, ucsStatus);
    }

    private static final class Unhandled extends UcxException {
        private static final long serialVersionUID = 1;

        Unhandled(String message, int status) {
            super(message, status);
        }
    }
}
